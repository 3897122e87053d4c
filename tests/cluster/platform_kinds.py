"""Definitions of the kinds that OpenShift has built in, with only the fields that gpupool could use."""

TEXT, FLAG, NUMBER = {"type": "string"}, {"type": "boolean"}, {"type": "integer"}
LABELS = {"type": "object", "additionalProperties": TEXT}
DURATION = {"type": "string", "pattern": "^([0-9]+(y|w|d|h|m|s|ms))+$"}


def fields(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def many(item):
    return {"type": "array", "items": item}


def one_of(*words):
    return {"type": "string", "enum": words}


def definition(group, kind, plural, scope, schema):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }


_VOLUMES = ("*", "configMap", "csi", "downwardAPI", "emptyDir", "hostPath", "projected", "secret")
_SCC_REQUIRED = {
    **{f"allowHost{name}": FLAG for name in ("DirVolumePlugin", "IPC", "Network", "PID", "Ports")},
    **{f"{name}Capabilities": many(TEXT) for name in ("allowed", "defaultAdd", "requiredDrop")},
    "allowPrivilegedContainer": FLAG,
    "readOnlyRootFilesystem": FLAG,
    "priority": NUMBER,
    "volumes": many(one_of(*_VOLUMES)),
}
_STRATEGY = fields(["type"], type=one_of("MustRunAs", "RunAsAny"))
SCC = fields(
    _SCC_REQUIRED,
    **_SCC_REQUIRED,
    **dict.fromkeys(("seLinuxContext", "fsGroup", "supplementalGroups"), _STRATEGY),
    runAsUser=fields(["type"], type=one_of("MustRunAs", "MustRunAsRange", "MustRunAsNonRoot", "RunAsAny")),
    allowPrivilegeEscalation=FLAG,
    seccompProfiles=many(TEXT),
)

_RELABELING = fields(
    action=one_of("replace", "keep", "drop", "labeldrop"),
    regex=TEXT,
    sourceLabels=many(TEXT),
    targetLabel=TEXT,
)
_ENDPOINT = fields(port=TEXT, interval=DURATION, honorLabels=FLAG, relabelings=many(_RELABELING))
MONITOR = fields(
    ["endpoints", "selector"], jobLabel=TEXT, selector=fields(matchLabels=LABELS), endpoints=many(_ENDPOINT)
)
_DURATIONS = dict.fromkeys(("for", "keep_firing_for"), DURATION)
_RULE = fields(["expr"], alert=TEXT, record=TEXT, expr=TEXT, labels=LABELS, annotations=LABELS, **_DURATIONS)
RULES = fields(groups=many(fields(["name"], name=TEXT, interval=DURATION, rules=many(_RULE))))

DEFINITIONS = [
    definition(
        "security.openshift.io", "SecurityContextConstraints", "securitycontextconstraints", "Cluster", SCC
    ),
    definition(
        "monitoring.coreos.com", "ServiceMonitor", "servicemonitors", "Namespaced", fields(spec=MONITOR)
    ),
    definition(
        "monitoring.coreos.com", "PrometheusRule", "prometheusrules", "Namespaced", fields(spec=RULES)
    ),
]
