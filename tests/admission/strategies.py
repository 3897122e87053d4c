"""Generated pods: plausible ones, and ones with any value in any place."""

from hypothesis import strategies as st

from gpupool.admission.edits import put
from tests.dialects.builders import container, pod_of

_COUNTS = st.sampled_from([0, 1, 1, "1", 2])
_SIZES = st.sampled_from([0, 4, "4k", 4000, "4Gi", "4096Mi"])
_PERCENTS = st.sampled_from([0, 30, "100"])


def _some(**optional):
    return st.fixed_dictionaries({}, optional=optional)


_SYNTAXES = st.one_of(
    _some(**{"nvidia.com/gpu": st.sampled_from([0, 1, 2, 0.5, "250m", 0.125])}),
    _some(**{"nvidia.com/gpu": _COUNTS, "nvidia.com/gpumem": _SIZES, "nvidia.com/gpucores": _PERCENTS}),
    _some(**{"gpupool.io/vgpu": _COUNTS, "gpupool.io/memory": _SIZES, "gpupool.io/compute": _PERCENTS}),
    _some(**{"aliyun.com/gpu-mem": _SIZES, "aliyun.com/gpu-core.percentage": _PERCENTS}),
    _some(**{"volcano.sh/vgpu-number": _COUNTS, "volcano.sh/vgpu-memory-percentage": _PERCENTS}),
    *(_some(**{key: _COUNTS}) for key in ("virtaitech.com/gpu", "nvidia.com/gpu.shared", "aliyun.com/gpu")),
)
_LIMITS = _SYNTAXES | st.builds(dict.__or__, _SYNTAXES, _SYNTAXES)
_VARIABLES = _some(
    ORION_GMEM=st.just("2048"), ORION_RESERVED=st.just("0"), NVIDIA_VISIBLE_DEVICES=st.just("all")
)
_ANNOTATIONS = st.sampled_from(
    [
        {},
        {},
        {"gpu-fraction": "0.5"},
        {"gpu-memory": "2000", "gpu-fraction-num-devices": "2", "gpu-fraction-container-name": "init"},
        {"nvidia.com/container.main.gpu-memory.limit": "1Gi"},
        {"gpupool.io/grant": "{}", "gpupool.io/elastic": "true", "gpupool.io/models": "T4"},
    ]
)


@st.composite
def _containers(draw, name):
    limits = draw(_LIMITS)
    return container(limits, name=name, requests=draw(st.sampled_from([None, limits])), env=draw(_VARIABLES))


PODS = st.builds(
    pod_of,
    _containers("main"),
    initContainers=st.lists(_containers("init"), max_size=1),
    annotations=_ANNOTATIONS,
    labels=st.sampled_from([{}, {"aliyun.com/gpu-count": "2"}]),
    nodeName=st.sampled_from(["", "", "node1"]),
)
_KEYS = st.sampled_from(
    ["name", "value", "limits", "containers", "spec", "nodeAffinity", "nvidia.com/gpu", ""]
)
ANY_VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("0123456789.eE+-kmMGi ²", max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=2),
    max_leaves=4,
)


def _paths(node, path=()):
    steps = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for step in steps:
        yield (*path, step)
        yield from _paths(node[step], (*path, step))


@st.composite
def damaged(draw, manifests):
    manifest = draw(manifests)
    for _ in range(draw(st.integers(1, 2))):
        manifest = put(manifest, draw(st.sampled_from(list(_paths(manifest)))), draw(ANY_VALUE))
    return manifest


def in_deployment(pod):
    return {"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": pod}}
