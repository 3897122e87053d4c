"""The messages that show each fault in a log.

A pattern is matched against text that has lost its case, white space, quotes, backslashes and `>|*`, so
that neither wrapping nor quoting hides it. Spaces in a pattern are only for the reader. `also` and `unless`
are ordinary expressions, tried on the lines that matched.
"""

from dataclasses import dataclass

from gpupool.doctor.rules.xids import XIDS_BY_FAULT


@dataclass(frozen=True)
class Signature:
    id: str
    pattern: str
    also: str | None = None
    unless: str | None = None
    weak: bool = False


# Not faults, but events that end some of the faults before them.
BOOT, SCHEDULED = "boot", "scheduled"
# A message that someone searches for, or says is absent, did not happen.
MERELY_MENTIONED = (
    r"""\b(?:[ezf]?grep|rg|Select-String|findstr)\s+(?:-\S+\s+(?:\d+\s+)?)*(?:["'][^"']*|\S*)$"""
    r"|\b(?:no|(?<!could )(?<!can )(?<!did )not|never|without|zero)\s+"
    r"(?:(?:more|longer|any|see|seen|seeing|signs?|of|further)\s+){0,3}"
    r"""["'`]?(?:(?:GPU has|Failed to)\s+)?$"""
)
_NVML_FAILED = r"(?:initialize nvml:|nvml error:|nvml init failed:|nvmlerror_[a-z]+:|nvml:)"
_GPU_RESOURCE = (
    r"(?:nvidia\.com/(?:gpu|mig)|aliyun\.com/gpu|volcano\.sh/vgpu|virtaitech\.com/gpu|gpupool\.io/)"
)
_FOREIGN_RESOURCE = (
    r"(?:nvidia\.com/gpu(?:mem|cores|\.shared)|aliyun\.com/gpu|volcano\.sh/vgpu|virtaitech\.com/gpu)"
)
_XID = (
    r"(?:nvrm: xid (?:\([a-z0-9:./-]+\))?:|xid \(pci:[a-z0-9:./-]+\):"
    r"|xidcriticalerror: xid=|\(gpu-[0-9a-f-]+\): xid)"
)
_RUNTIME = r"nvidia-container-runtime(?:\.cdi|\.legacy|-hook)?"

_DRIVER = (
    Signature("driver-not-loaded", r"(?:couldnt|could not) communicate with the nvidia driver"),
    Signature("driver-not-loaded", rf"{_NVML_FAILED} driver not loaded|error_driver_not_loaded"),
    Signature("driver-not-loaded", r"nvidia driver is not loaded|fatal: module nvidia not found"),
    Signature("driver-not-loaded", "driver not loaded", also=r"Driver\s+Not\s+Loaded|(?i:nvml|nvidia)"),
    Signature("nouveau-loaded", "nvidia probe routine was not called"),
    Signature("nouveau-loaded", r"kernel driver in use: nouveau|nouveau kernel driver is currently in use"),
    Signature("nouveau-loaded", r"nouveau [1-9]\d{6}", also=r"(?m)^\W*nouveau\s+\d{6,}\s+\d"),
    Signature(
        "driver-module-rejected",
        r"nvidia[a-z_.-]*\)?: (?:key was rejected by service|required key not available)",
    ),
    Signature(
        "driver-module-rejected",
        r"loading of (?:unsigned module|module with (?:unavailable key|unsupported crypto)) is rejected",
    ),
    Signature("driver-module-rejected", "unsigned module loading is restricted"),
    Signature("driver-library-mismatch", r"driver/library version mismatch|nvrm: api mismatch"),
    Signature("driver-library-mismatch", "error_lib_rm_version_mismatch|rm has detected an nvml/rm version"),
    Signature("driver-library-mismatch", "unsupported display driver / cuda driver combination", weak=True),
    Signature("gpu-init-failed", r"rminitadapter failed|rm_init_adapter failed"),
    Signature(
        "gpu-init-failed",
        "no devices were found",
        also=r"No\s+devices\s+were\s+found(?!\s+\w+ \w)",
        weak=True,
    ),
    Signature("fabric-manager-not-ready", r"system not yet initialized", also=r"(?i)802|cuda|error"),
    Signature("fabric-manager-not-ready", r"cudagetdevicecount returned 802\D"),
    Signature("fabric-manager-not-ready", "cudaerrorsystemnotready|cuda_error_system_not_ready"),
    Signature("fabric-manager-not-ready", r"driver interface version [\d.]+ (?:dont|doesnt|does not) match"),
    Signature("fabric-manager-not-ready", r"fabric state : in progress|ib_umad has not been loaded"),
    Signature("cuda-newer-than-driver", r"unsatisfied condition: cuda=\d"),
    Signature("cuda-newer-than-driver", "nvidia driver on your system is too old"),
    Signature("cuda-newer-than-driver", "driver version is insufficient for cuda runtime version", weak=True),
    Signature(
        "driver-build-failed", "failed to install elfutils packages|rhel entitlement may be improperly"
    ),
    Signature("driver-build-failed", "driver-?toolkit imagestream not found"),
    Signature("driver-build-failed", "could not resolve linux kernel version"),
)
_CARDS = (
    Signature(BOOT, r"(?:\]|kernel:) linux version \d+\.|-- (?:reboot|boot [0-9a-f]{32}) --"),
    *(
        Signature(fault, rf"{_XID}(?:{'|'.join(map(str, numbers))})(?:\D|$)")
        for fault, numbers in XIDS_BY_FAULT.items()
    ),
    Signature("xid-fell-off-bus", "fallen off the bus", unless=r"(?i)\bxid\b"),
    Signature("xid-fell-off-bus", "gpu is lost|error_gpu_is_lost"),
    Signature("xid-fell-off-bus", r"determine the device handle for gpu[0-9a-f:.]+ unknown error", weak=True),
    Signature("xid-memory-error", "uncorrectable double bit error", unless=r"(?i)\bxid\b"),
    Signature("xid-memory-error", r"remapping failure occurred : yes|pending : yes remapping failure"),
    Signature("xid-memory-error", r"(?:uncorrectable error : \d+|remapped rows) pending : yes"),
    Signature("xid-memory-error", "pending page blacklist : yes"),
    Signature("xid-memory-error", "uncorrectable ecc error encountered", weak=True),
    Signature("xid-reset-needed", r"waiting for rpc response from gpu\d* gsp|gpu requires reset", weak=True),
)
_RUNTIMES = (
    # Any version matches. The rules then compare it.
    Signature("runc-cve", r"runc version v?\d+\.\d+\.\d"),
    Signature("toolkit-cve", r"nvidia container (?:toolkit cli|runtime(?: hook)?) version \d+\.\d+\.\d"),
    Signature("nvml-unknown-error", rf"{_NVML_FAILED} (?:unknown error|error_unknown)"),
    Signature(
        "cpu-manager-state-mismatch",
        r"configured policy (?:static|none) differs from state checkpoint",
        unless=r"(?i:memory.?manager)|\W(?:Static|None)\W",
    ),
    Signature(
        "plugin-no-nvml", r"could not load nvml library|incompatible (?:strategy detected|platform detected)"
    ),
    Signature("plugin-no-nvml", r"no devices found\. waiting indefinitely|invalid device discovery strategy"),
    Signature("plugin-no-nvml", rf"{_NVML_FAILED} (?:error_library_not_found|nvml shared library not found)"),
    Signature("plugin-no-nvml", r"load library failed: libnvidia-ml\.so", weak=True),
    Signature("nvidia-runtime-not-configured", r"no runtime for nvidia[a-z-]* is configured"),
    Signature("nvidia-runtime-not-configured", r"(?:invalid runtime name:|unknown runtime specified) nvidia"),
    Signature(
        "nvidia-runtime-not-configured", r"find runtime handler nvidia|runtimehandler nvidia not supported"
    ),
    Signature(
        "nvidia-runtime-not-configured", r"select device driver (?:nvidia)? with capabilities: \[\[gpu"
    ),
    Signature(
        "nvidia-runtime-binary-missing",
        rf"{_RUNTIME}: (?:no such file or directory|executable file not found)",
    ),
    Signature("cgroup-driver-mismatch", "expected cgroupspath to be of format slice:prefix:name"),
    Signature("cgroup-driver-mismatch", r"(?:systemd|cgroupfs) is different from docker cgroup driver"),
    Signature("cdi-spec-stale", r"unresolvable cdi devices (?:k8s\.device-plugin\.|runtime\.)?nvidia\.com/"),
    Signature(
        "cdi-spec-stale",
        r"lib(?:cuda|nv|[a-z0-9_]+_nvidia)[a-z0-9_-]*\.so\.\d{3}\.[\d.]+: no such file or directory",
        also=r"(?i)mount|cdi|\bstat\b|oci runtime",
    ),
    Signature("cdi-spec-stale", r"failed to stat cdi host device /dev/nvidia"),
    Signature("cdi-management-spec-missing", r"unresolvable cdi devices management\.nvidia\.com/"),
)
_WORKLOADS = (
    # As `kubectl describe` has it. A list of events has a column for the pod, and mixes many.
    Signature(SCHEDULED, r"normal scheduled (?:[0-9dhms]+|<unknown) [a-z-]+ successfully assigned"),
    Signature("insufficient-gpu", rf"insufficient {_GPU_RESOURCE}"),
    Signature(
        "admission-no-healthy-devices",
        rf"(?:can(?:no)?t allocate (?:unhealthy devices|unregistered device)|devices unavailable for)"
        rf" {_GPU_RESOURCE}",
    ),
    Signature(
        "admission-no-healthy-devices", "no healthy devices present", unless=r"devices\s+\S+/", weak=True
    ),
    Signature("shared-request-too-large", "maximum request size for shared resources is 1"),
    Signature("mig-config-invalid", "invalid mig configuration|has no mig devices configured"),
    Signature(
        "mig-config-invalid", "more than one mig device type present|migenabled=true was not configured"
    ),
    Signature("gpushare-extender-bypassed", r"no-gpu-has-\d+[mg]ib-to-run"),
    Signature("cuda-out-of-memory", r"cuda (?:error:|failure \d*)? out of memory|cuda_error_out_of_memory"),
    Signature("cuda-out-of-memory", r"cudaerrormemoryallocation|cudamalloc failed: out of memory"),
    Signature(
        "cuda-out-of-memory", r"cumemoryallocate failed res=2|/device:gpu:\d+ by allocator gpu_\d+_bfc"
    ),
    Signature("hami-memory-limit", r"device \d+ oom \d+ / \d+"),
    Signature("unmetered-gpu-access", r"nvidia_visible_devices(?:[=:]|,? value:) all", weak=True),
    Signature(
        "dcgm-profiling-unavailable", r"not collecting dcp metrics|dcgm_fi_prof_\w+\): metric not enabled"
    ),
    Signature("orionx-license", r"fail to get device list\.|cannot reach orion contr?oller"),
    Signature("orionx-license", r"read license from license file$"),
    Signature("orionx-network-interface", r"waiting for net [a-z0-9._-]+ becoming ready"),
    Signature(
        "orionx-network-interface", r"\d\d:\d\d waiting for network interface", also=r"\d{4}/\d\d/\d\d "
    ),
    Signature("orionx-network-interface", r"network interface [a-z0-9._-]+ dose not have a valid ipv4"),
    Signature("monitor-no-nvml", "error starting nv-hostengine: dcgm initialization error"),
)
_GPUPOOL = (
    Signature("container-lost-card", "cardaccesslost"),
    Signature("webhook-unreachable", r"failed calling webhook [a-z-]+\.gpupool\.io", unless="failing open"),
    Signature("stale-resource-capacity", rf"(?:outof|didnt have enough resource:){_FOREIGN_RESOURCE}"),
    Signature("agent-not-serving", "nodesnotserving: no gpu node"),
    Signature(
        "request-does-not-fit",
        r"(?:insufficient(?:memory|compute)|nofreecard|toofewcards|toomanytenants|nocardsononenumanode)"
        r": (?:asks|container)"
        r"|nogpunodes: no node|nomatchingcard: no card|containersdonotfittogether:",
    ),
    Signature(
        "quota-reached",
        r"quotaexceeded(?::|[0-9]|gpupool)",
        also=r"(?s)\bQuotaExceeded\b.*(?:gpupool|ceiling|gang)",
    ),
    Signature(
        "gang-waiting",
        r"gang(?:incomplete|doesnotfit|starting|memberblocked)|podgroupmissing",
        also=r"\b(?:Gang[A-Z]\w+|PodGroupMissing)\b",
    ),
    Signature("making-room", "waitingforvictims|gangbroken|elasticevicted"),
    # kube-scheduler and others use these words too.
    Signature("making-room", r"(?:preempt(?:ing|ed)|reclaimed) (?:[0-9dhms]+ (?:\(x\w+\))?)? gpupool"),
    Signature("cards-cordoned", "cardscordoned", also=r"\bCardsCordoned\b"),
    Signature("turn-timed-out", "turntimedout", also=r"\bTurnTimedOut\b"),
    Signature("not-admitted", "notadmitted: the pod did not pass|unreadablerequest:"),
    Signature("card-out-of-service", r"cards?unhealthy", also=r"\bCards?Unhealthy\b", weak=True),
    Signature("allocation-refused", "nogrant: gpupools|cardmissing: this node|unknownpod: gpupool"),
    Signature("predecessor-still-running", "predecessorstillrunning:"),
    Signature("over-grant", "overgrant", also=r"\bOverGrant(?:(?:Not)?Evicted)?\b"),
    Signature("shim-limits-unreadable", "gpupool: cannot use the limits in"),
    Signature("shim-cannot-load", "so the gpu is refused. it needs glibc"),
    Signature("device-nodes-missing", "the node lacks /dev/nvidia"),
    Signature("cdi-spec-stale", "driverdelivery is cdi, but no current spec"),
)
SIGNATURES = _DRIVER + _CARDS + _RUNTIMES + _WORKLOADS + _GPUPOOL
