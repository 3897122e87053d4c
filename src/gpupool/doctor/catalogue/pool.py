"""gpupool's own faults, and the limits of an examination."""

from gpupool.doctor.catalogue.fault import Fault

FAULTS = (
    Fault(
        "second-device-plugin",
        "Another GPU device plugin runs on a gpupool node",
        sign="A pod of NVIDIA's, HAMi's, Volcano's, Alibaba's or OrionX's plugin on a node that has a "
        "GpuNode.",
        cause="The kubelet listens to whichever plugin registered a resource last. The other hands out "
        "cards that gpupool has booked.",
        fix="Remove that plugin's DaemonSet, or keep it off these nodes. For the GPU Operator, set "
        "`devicePlugin.enabled=false`.",
    ),
    Fault(
        "stale-resource-capacity",
        "A node still lists a removed plugin's resource, at zero",
        sign="`OutOfaliyun.com/gpu-mem` and the like; a foreign GPU resource with nothing allocatable on a "
        "gpupool node.",
        cause="The kubelet ignores a resource that its node does not list, but rejects a pod that asks for "
        "one listed at zero.",
        fix="Remove each from the node: `kubectl patch node NODE --subresource=status --type=merge -p "
        '\'{"status":{"capacity":{"RESOURCE":null},"allocatable":{"RESOURCE":null}}}\'`.',
    ),
    Fault(
        "webhook-unreachable",
        "The API server cannot reach gpupool's webhook",
        sign='`failed calling webhook "pods.gpupool.io"`, also in answer to a dry run.',
        cause="No controller is ready, the network blocks the API server from its port 9443, or its "
        "certificate is not trusted. GPU pods cannot be created; other pods can.",
        fix="Look at `kubectl get pods -A -l app.kubernetes.io/name=gpupool` and the controller's log. If "
        "it is ready, open port 9443 from the control plane to the nodes.",
    ),
    Fault(
        "version-skew",
        "gpupool's parts are of different versions",
        sign="Agents that differ from the chart, or a kube-scheduler that is newer than the API server or "
        "over one minor release older.",
        cause="An upgrade has not finished, or Kubernetes was upgraded after gpupool was installed.",
        fix="Let the rollout finish, or run `helm upgrade` again, which also picks the cluster's own "
        "kube-scheduler version.",
        severity="warning",
    ),
    Fault(
        "agent-not-serving",
        "A node takes no GPU pods",
        sign="`NodesNotServing`; a GpuNode that is not ready, or whose agent is silent.",
        cause="Its agent is down, or cannot use the driver. What it last published may be out of date.",
        fix="Read the log of the agent's pod on that node, and run `gpupool doctor` there.",
    ),
    Fault(
        "node-bring-up-failed",
        "A node's driver, toolkit or validation has failed",
        sign="`GpuDriverFailed` and the like on the Node; a GpuPool that is `Failed` or `UpgradeStopped`.",
        cause="The evidence quotes the failing pod. A driver most often lacks its kernel's headers, a "
        "package mirror, or an image for the node's OS.",
        fix="Read that pod's log in gpupool's namespace, and mend the cause; the node keeps trying. After an "
        "upgrade, set the GpuPool's version back.",
    ),
    Fault(
        "node-coming-up",
        "A node is being brought up or upgraded",
        sign="A stage other than `Ready` in `kubectl get gpunodes`.",
        cause="It takes GPU pods once its driver runs and it has passed validation.",
        fix="Wait, or clear what the evidence says that it waits for.",
        severity="warning",
    ),
    Fault(
        "remote-cards-unreachable",
        "A pod cannot reach its cards on another node",
        sign="`RemoteCardsUnreachable`, `RemoteServerFailed` or `RemoteCardsLost`; a pod whose container "
        "`gpupool-tunnel` is not ready; CUDA error 46.",
        cause="Its server pod does not run, that pod's node is lost, or the network between the two is cut "
        "or closed by a NetworkPolicy. Programs that were connected stay broken.",
        fix="Read the pod's events, and the log of `gpupool-tunnel` in it and in its server pod. Once the "
        "link is back, start the program again; if the node is gone for good, delete the pod.",
    ),
    Fault(
        "remote-cards-in-use",
        "Pods use cards on other nodes",
        sign="`remote from NODE` in `gpupool status`.",
        cause="They allow remote cards, and no one node had room. Each CUDA call crosses the network.",
        fix="Nothing is wrong. Before you reboot a node that lends, empty it with `gpupool drain`.",
        severity="notice",
    ),
    Fault(
        "request-does-not-fit",
        "gpupool has no room for a pod",
        sign="`InsufficientMemory: asks 20 GiB on one card`, or another of the scheduler's reason codes.",
        cause="No card that the pod accepts has what it asks for. The message gives the numbers.",
        fix="Follow the next step at the end of the message. `gpupool status` shows who holds each card.",
    ),
    Fault(
        "quota-reached",
        "A pod waits at its namespace's ceiling",
        sign="`QuotaExceeded`, on a pending pod or in answer to a resize.",
        cause="With it, the namespace would hold more than its GpuQuota allows. Nothing is broken.",
        fix="Ask for less, wait for a pod of the namespace to end, or have the ceiling raised. "
        "`gpupool why POD` tries each.",
        severity="notice",
    ),
    Fault(
        "gang-waiting",
        "A pod waits for the rest of its gang",
        sign="`GangIncomplete`, `GangDoesNotFit`, `GangStarting`, `GangMemberBlocked` or `PodGroupMissing`.",
        cause="A gang's pods start together or not at all. Some are not there yet, or there is no room for "
        "all of them.",
        fix="If it lasts, follow the step at the end of the message, or run `gpupool why POD`.",
        severity="notice",
    ),
    Fault(
        "making-room",
        "gpupool evicts pods to make room for another",
        sign="`WaitingForVictims`; a `Preempting`, `Preempted`, `Reclaimed`, `GangBroken` or "
        "`ElasticEvicted` event.",
        cause="A pod has a higher priority, a guarantee that was lent, or a reserved share that an elastic "
        "one stands in. A gang goes whole.",
        fix="The waiting pod starts once the others have ended. To keep a pod from being evicted, give it a "
        "guarantee, a higher PriorityClass or a reserved share.",
        severity="notice",
    ),
    Fault(
        "cards-cordoned",
        "Cards are cordoned",
        sign="`CardsCordoned` on a pending pod; a cordoned card in a GpuNode.",
        cause="Someone has closed them to new pods. That says nothing of their health.",
        fix="`gpupool status` shows which, and `gpupool uncordon` opens them again.",
        severity="notice",
    ),
    Fault(
        "turn-timed-out",
        "An elastic share did not get its turn in time",
        sign="A `TurnTimedOut` event. The program sees CUDA_ERROR_OUT_OF_MEMORY.",
        cause="Other elastic tenants held the card throughout: they were busy, or could not be parked.",
        fix="Try again. `gpupool status` says who holds the card, and why it is not parked. If this is "
        "common, reserve the share or lower `placement.oversubscriptionRatio`.",
        severity="warning",
    ),
    Fault(
        "not-admitted",
        "A GPU pod has no Request that gpupool can use",
        sign="`NotAdmitted` or `UnreadableRequest`.",
        cause="It was created while gpupool's webhook was not installed, or under a later release.",
        fix="Create the pod again.",
    ),
    Fault(
        "card-out-of-service",
        "gpupool took a card out of service",
        sign="A `CardUnhealthy` event on the node; `CardsUnhealthy` on a pending pod.",
        cause="The driver reported a fault of the card, which the message names.",
        fix="Drain the node and reset the card, or reboot. The card returns by itself once the fault has "
        "ended.",
    ),
    Fault(
        "allocation-refused",
        "gpupool's agent refused to start a pod",
        sign="`NoGrant`, `CardMissing` or `UnknownPod` in an `UnexpectedAdmissionError`.",
        cause="The pod did not come through gpupool's scheduler, its card has left the node, or the agent "
        "could not tell which pod the kubelet meant.",
        fix="Create the pod again. If that fails too, run `gpupool doctor --cluster`.",
    ),
    Fault(
        "predecessor-still-running",
        "A pod waits for memory that a deleted pod still holds",
        sign="`PredecessorStillRunning`.",
        cause="A pod was deleted by force, and its processes are still on the card.",
        fix="Wait: the kubelet tries again. If it lasts, find the processes with `nvidia-smi` on the node.",
        severity="warning",
    ),
    Fault(
        "over-grant",
        "A container holds more GPU memory than its Grant",
        sign="An `OverGrant`, `OverGrantEvicted` or `OverGrantNotEvicted` event.",
        cause="One of its processes reached the driver without going through the shim.",
        fix="Ask for more `gpupool.io/memory`, and take any copy of the driver's libraries out of the image.",
    ),
    Fault(
        "shim-limits-unreadable",
        "The shim cannot read a container's limits",
        sign="`gpupool: cannot use the limits in`.",
        cause="The limits file was removed or damaged, or its label keeps the container out. The shim then "
        "refuses the GPU.",
        fix="Recreate the pod, or start `gpupool run` again. Under SELinux, label /var/lib/gpupool as "
        "`container_file_t`.",
    ),
    Fault(
        "shim-cannot-load",
        "The shim cannot load in this image",
        sign="`gpupool: cannot load ..., so the GPU is refused`.",
        cause="The shim needs glibc 2.17 or newer, with libdl and libpthread.",
        fix="Use an image that is based on glibc, or ask for whole cards, which get no shim.",
    ),
    Fault(
        "device-nodes-missing",
        "The node lacks NVIDIA's device files",
        sign="`the node lacks /dev/nvidia-uvm` in the agent's log.",
        cause="The driver makes them only when a program on the host first asks.",
        fix="Run `nvidia-smi` and `nvidia-modprobe -u -c=0` on the node, and at every boot.",
    ),
)

GAPS = (
    Fault(
        "not-checked",
        "Some checks could not be made",
        sign="A file is missing, unreadable, malformed or too large, or the cluster refused a request.",
        cause="The evidence that they need could not be read, so a fault may be hidden.",
        fix="Mend or supply what is named, and run the doctor again. On a node, run it as root.",
        severity="notice",
    ),
    Fault(
        "no-gpu",
        "This node has no NVIDIA GPU of its own",
        sign="No NVIDIA GPU on PCI, or all are bound to `vfio-pci`.",
        cause="Without one, GPU faults do not apply, even if a device plugin here complains.",
        fix="If there should be one, look for it with `lspci -d 10de:`, and check its seating, its power "
        "or the passthrough settings.",
        severity="notice",
    ),
)
