"""Pods in a few words."""


def container(limits=None, *, name="main", requests=None, env=None, **fields):
    built = {"name": name, "image": "example", **fields}
    sections = {key: value for key, value in (("limits", limits), ("requests", requests)) if value}
    if sections:
        built["resources"] = sections
    if env:
        built["env"] = [
            {"name": key, "valueFrom" if isinstance(value, dict) else "value": value}
            for key, value in env.items()
        ]
    return built


def pod_of(*containers, annotations=None, labels=None, **spec):
    metadata = {key: value for key, value in (("annotations", annotations), ("labels", labels)) if value}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "example", **metadata},
        "spec": {"containers": list(containers), **spec},
    }


def pod(limits=None, *, requests=None, env=None, **rest):
    return pod_of(container(limits, requests=requests, env=env), **rest)
