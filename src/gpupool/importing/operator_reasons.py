"""Why a GPU Operator's field has no counterpart. The first pattern that matches holds."""

from gpupool.importing.outcome import Reason, action

SAME = Reason("gpupool does the same without being told.")
SWITCHED_OFF = Reason("This part is switched off, and gpupool has none like it.")
REPLACED = Reason("gpupool's agent is the device plugin, writes the node labels and serves the metrics.")
_OWN_POD = Reason("This configures a pod of the GPU Operator's, which gpupool does not run.")
_VIRTUAL_MACHINES = action(
    "gpupool serves containers only. Keep the GPU Operator on the nodes of virtual machines, Kata or "
    "confidential computing, and keep gpupool off them with agent.nodeSelector."
)
_PLUGIN_TUNING = action(
    "This tunes NVIDIA's device plugin. Compare it with the chart's agent.driverDelivery and agent.health; "
    "see docs/reference/agent.md."
)
_EXPORTER_TUNING = action(
    "The agent serves a fixed set of DCGM_FI_ series, listed in docs/reference/metrics.md. "
    "Keep dcgm-exporter running "
    "for other series or labels."
)
_EXTRA_MODULES = action(
    "gpupool loads no GPUDirect module. If you need it, leave the driver to the GPU Operator or the host, "
    "and set driver.enabled to false in the GpuPool."
)

# Sections that mean nothing unless their own `enabled` is true.
OPTIONAL_PARTS = ("gds", "gdrcopy", "driver.rdma", "sandboxWorkloads", "psp", "driver.upgradePolicy.drain")
# The Operator runs these only with sandboxWorkloads.
SANDBOX_PARTS = (
    *("vgpuManager", "vgpuDeviceManager", "vfioManager", "sandboxDevicePlugin"),
    *("kataManager", "kataSandboxDevicePlugin", "ccManager"),
)

# Fields that lose nothing while they have this value.
USUAL_VALUES: dict[str, object] = {
    "operator.runtimeClass": "nvidia",
    "hostPaths.rootFS": "/",
    "hostPaths.driverInstallDir": "/run/nvidia/driver",
    "hostPaths.kubeletRootDir": "/var/lib/kubelet",
    "daemonsets.updateStrategy": "RollingUpdate",
    "driver.useNvidiaDriverCRD": False,
    "driver.nvidiaDriverCRD.enabled": False,
    "driver.useOpenKernelModules": False,
    "devicePlugin.enabled": True,
    "migManager.enabled": True,
    "migManager.config.default": "all-disabled",
    "migManager.config.name": "default-mig-parted-config",
    "dcgmExporter.enablePodLabels": False,
    "dcgmExporter.enablePodUID": False,
    "dcgmExporter.serviceMonitor.enabled": True,
    "cdi.nriPluginEnabled": False,
    "clusterPolicy.deployCR": True,
    "gpuCluster.deployCR": False,
    "platform.openshift": False,
    "psa.enabled": False,
}

REASONS = {
    "operator.defaultRuntime": Reason("gpupool reads each node's container runtime from the Node."),
    "operator.deployGFD": REPLACED,
    "operator.runtimeClass": action("If GPU pods need this RuntimeClass, set the chart's runtimeClassName."),
    "operator": _OWN_POD,
    "driver.rdma": _EXTRA_MODULES,
    "gds": _EXTRA_MODULES,
    "gdrcopy": _EXTRA_MODULES,
    "driver.useNvidiaDriverCRD": action(
        "A GpuPool has one driver version. Copy it from your NVIDIADriver objects to driver.version, or "
        "leave the driver to the GPU Operator."
    ),
    "driver.nvidiaDriverCRD.enabled": action(
        "A GpuPool has one driver version. If your NVIDIADriver objects differ, leave the driver to the "
        "GPU Operator."
    ),
    "driver.nvidiaDriverCRD": _OWN_POD,
    "driver.useOpenKernelModules": Reason("kernelModuleType overrides it, as in the GPU Operator."),
    "driver.manager.env": action("gpupool has no driver manager. Set the GpuPool's upgrade.drain instead."),
    "driver.manager": _OWN_POD,
    "driver.*Probe": Reason(
        "gpupool probes the driver itself; driver.startupTimeoutSeconds is the one limit."
    ),
    "driver.licensingConfig.nlsEnabled": Reason("No licence is named, so this has no effect."),
    "driver.upgradePolicy.drain": action(
        "An upgrade evicts GPU pods only. To empty a whole node, set upgrade.automatic to false, run "
        "kubectl drain, and label the node gpupool.io/upgrade=now."
    ),
    "driver.upgradePolicy.*.deleteEmptyDir": action(
        "An upgrade evicts a GPU pod even if it has an emptyDir. Protect such a pod with a "
        "PodDisruptionBudget, or with upgrade.waitForCompletion."
    ),
    "toolkit.args": action("The toolkit takes no arguments here. Give the same settings in toolkit.env."),
    "daemonsets.updateStrategy": action("To upgrade nodes only by hand, set upgrade.automatic to false."),
    **dict.fromkeys(
        ("daemonsets.rollingUpdate", "driver.rollingUpdate"),
        Reason("upgrade.maxUnavailable bounds every rollout of driver and toolkit."),
    ),
    **dict.fromkeys(
        ("daemonsets.podSecurityContext", "driver.securityContext", "toolkit.securityContext"),
        action("The driver and the toolkit run privileged, as root. Drop it."),
    ),
    "driver.repoConfig.destinationDir": Reason("The folder follows from each node's operating system."),
    "devicePlugin.enabled": action(
        "gpupool's agent is always a device plugin. If another one advertises nvidia.com/gpu, remove it; "
        "see docs/migrate.md."
    ),
    "devicePlugin.config.name": action(
        "This ConfigMap holds the sharing settings. Import it too: "
        "kubectl get configmap NAME -o yaml | gpupool import -"
    ),
    "devicePlugin.config.default": action("Pass it as --key when you import the device plugin's ConfigMap."),
    "devicePlugin.env": _PLUGIN_TUNING,
    "devicePlugin.args": _PLUGIN_TUNING,
    "devicePlugin": REPLACED,
    "gfd": REPLACED,
    **{
        f"dcgmExporter.{name}": _EXPORTER_TUNING
        for name in ("config", "env", "args", "enablePod*", "podLabel*", "hpcJobMapping", "*.relabelings")
    },
    "dcgmExporter": REPLACED,
    "dcgm": Reason(
        "The agent reads NVML, and needs no DCGM. Profiling series (DCGM_FI_PROF_) are not served."
    ),
    "nodeStatusExporter": Reason("The controller serves each node's stage as a metric."),
    "migManager.enabled": action("The agent reshapes any node that is labelled nvidia.com/mig.config."),
    "migManager.config.default": action("Label each node nvidia.com/mig.config with this layout."),
    "migManager.config.name": action(
        "If this ConfigMap holds layouts of your own, import it too: "
        "kubectl get configmap NAME -o yaml | gpupool import -"
    ),
    "migManager.gpuClientsConfig": action("Stop the host's GPU services yourself before a card is reshaped."),
    "migManager": Reason("The agent reshapes cards itself."),
    "validator": Reason("gpupool has its own validator, which always runs a CUDA workload."),
    "cdi.nriPluginEnabled": action(
        "gpupool runs no NRI plugin. Set the chart's agent.driverDelivery to cdi."
    ),
    "cdi": Reason("The agent uses CDI on each node that has it; agent.driverDelivery overrides that."),
    "hostPaths.rootFS": action("gpupool expects the node's root at /. Leave the driver to the GPU Operator."),
    "psp": Reason("Kubernetes no longer has PodSecurityPolicies."),
    "sandboxWorkloads": _VIRTUAL_MACHINES,
    **dict.fromkeys(SANDBOX_PARTS, _VIRTUAL_MACHINES),
    # Only the Operator's Helm values have the rest.
    **dict.fromkeys(
        ("nfd", "node-feature-discovery"),
        Reason("gpupool finds cards on the PCI bus, and uses Node Feature Discovery's labels if they exist."),
    ),
    **dict.fromkeys(
        ("gpuCluster", "clusterPolicy"), action("gpupool serves device plugin resources, and no DRA claims.")
    ),
    "draDriver": _OWN_POD,
    "extraObjects": action("Apply these objects yourself."),
}
