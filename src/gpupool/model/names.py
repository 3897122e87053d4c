"""Names that appear in Kubernetes objects. The chart repeats them, and a test compares the two."""

GROUP = "gpupool.io"
API_VERSION = f"{GROUP}/v1alpha1"

# On gpupool's own objects.
NAME_LABELS = {"app.kubernetes.io/name": "gpupool"}
COMPONENT_LABEL = "app.kubernetes.io/component"

# The two resources that the agent advertises. After admission, a GPU container has exactly one.
WHOLE_CARD_RESOURCE = "nvidia.com/gpu"
SHARE_RESOURCE = f"{GROUP}/vgpu"
DEVICE_RESOURCES = (WHOLE_CARD_RESOURCE, SHARE_RESOURCE)
# A container that asks for MIG instances under the `mixed` strategy has this and a profile, in their place.
MIG_RESOURCE_PREFIX = "nvidia.com/mig-"
# Admission adds it beside such a key. No node has it: it brings a pod of any profile to the extender.
MIG_MARKER_RESOURCE = f"{GROUP}/mig"

# Pod annotations that only gpupool may write.
REQUEST_ANNOTATION = f"{GROUP}/request"
GRANT_ANNOTATION = f"{GROUP}/grant"
# Rewritten to fence off an older Binding, and to make kube-scheduler try a pod again.
EPOCH_ANNOTATION = f"{GROUP}/epoch"
# The Grant that a resize proposes, until it is committed or dropped.
RESIZING_ANNOTATION = f"{GROUP}/resizing"
# Whom the tunnel of a pod with remote cards, or of its server, trusts.
LINK_ANNOTATION = f"{GROUP}/link"
# Where the engine's client finds its servers. Absent for a local Grant.
SERVERS_ANNOTATION = f"{GROUP}/servers"
GUARDED_ANNOTATIONS = (
    *(REQUEST_ANNOTATION, GRANT_ANNOTATION, EPOCH_ANNOTATION, RESIZING_ANNOTATION),
    *(LINK_ANNOTATION, SERVERS_ANNOTATION),
)

# On a Node: the UUIDs of the cards that take no new pods, joined by commas.
CORDON_ANNOTATION = f"{GROUP}/cordoned-cards"

TUNNEL_CONTAINER = "gpupool-tunnel"

VISIBLE_DEVICES_VARIABLE = "NVIDIA_VISIBLE_DEVICES"

# How a pod names its group: coscheduling, newest first, and Volcano.
POD_GROUP_LABELS = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "pod-group.scheduling.sigs.k8s.io/name",
)
POD_GROUP_ANNOTATIONS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
# How a pod states the size of its group, with no PodGroup.
MIN_AVAILABLE_LABEL = "pod-group.scheduling.sigs.k8s.io/min-available"
VOLCANO_MIN_MEMBER_ANNOTATION = "scheduling.volcano.sh/group-min-member"
