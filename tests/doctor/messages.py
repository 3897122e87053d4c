"""Messages in the shapes that their programs print, each with the findings that it should give."""


def xid(number, at_s=100.0, card="3b"):
    return f"[{at_s:12.6f}] NVRM: Xid (PCI:0000:{card}:00): {number}, pid=7948, name=python3, Ch 00000008\n"


SMI_FAILED = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
NO_NVML = "Failed to initialize NVML: could not load NVML library.\n"
SAMPLES = {
    "nvml-unknown-error": [
        "Failed to initialize NVML: Unknown Error",
        "could not initialize NVML: Unknown Error",
        "pynvml.nvml.NVMLError_Unknown: Unknown Error",
    ],
    "cpu-manager-state-mismatch": ['configured policy "none" differs from state checkpoint policy "static"'],
    "driver-not-loaded": [
        SMI_FAILED + NO_NVML,
        SMI_FAILED.replace("'", "\N{RIGHT SINGLE QUOTATION MARK}"),
        "nvidia-container-cli: initialization error: nvml error: driver not loaded: unknown",
        "modprobe: FATAL: Module nvidia not found in directory /lib/modules/6.8.0-79-generic",
    ],
    "nouveau-loaded": [
        SMI_FAILED + "NVRM: The NVIDIA probe routine was not called for 2 device(s).",
        "$ lsmod\nnouveau              2306048  0\n",
    ],
    "driver-module-rejected": [
        "modprobe: ERROR: could not insert 'nvidia_uvm': Required key not available",
        "Loading of module with unavailable key is rejected",
    ],
    "driver-library-mismatch": [
        "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 580.105",
        "NVRM: API mismatch: the client has the version 580.105.08, but",
    ],
    "gpu-init-failed": [
        "$ nvidia-smi\nNo devices were found\n",
        "NVRM: GPU 0000:13:00.0: RmInitAdapter failed! (0x26:0xffff:1456)",
    ],
    "fabric-manager-not-ready": [
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized",
        "NVIDIA GPU driver interface version 570.86.15 don't match with driver version",
        "cudaGetDeviceCount returned 802\n-> system not yet initialized\nResult = FAIL",
        "    Fabric\n        State                             : In Progress\n",
    ],
    "cuda-newer-than-driver": [
        "requirement error: unsatisfied condition: cuda>=12.8, please update your driver",
        "CUDA driver version is insufficient for CUDA runtime version",
    ],
    "driver-build-failed": [
        "WARNING: OCP driver-toolkit imagestream not found",
        "Could not resolve Linux kernel version",
    ],
    "plugin-no-nvml": [
        NO_NVML,
        "error starting plugins: invalid device discovery strategy",
        "No devices found. Waiting indefinitely.",
    ],
    "nvidia-runtime-not-configured": [
        'failed to get sandbox runtime: no runtime for "nvidia" is configured',
        "docker: Error response from daemon: unknown or invalid runtime name: nvidia.",
        'could not select device driver "" with capabilities: [[gpu]].',
    ],
    "nvidia-runtime-binary-missing": [
        "fork/exec /usr/local/nvidia/toolkit/nvidia-container-runtime: no such file or directory: unknown",
        'exec: "nvidia-container-runtime": executable file not found in $PATH',
    ],
    "cgroup-driver-mismatch": [
        'runc create failed: expected cgroupsPath to be of format "slice:prefix:name"'
    ],
    "cdi-spec-stale": [
        "CDI device injection failed: unresolvable CDI devices nvidia.com/gpu=all",
        "failed to fulfil mount request: open /usr/lib64/libcuda.so.575.57.08: no such file or directory",
    ],
    "cdi-management-spec-missing": ["unresolvable CDI devices management.nvidia.com/gpu=all"],
    "xid-fell-off-bus": [
        "Unable to determine the device handle for GPU 0000:86:00.0: GPU is lost.  Reboot the system",
        xid(79) + xid(154) + xid(119, 900) + "No devices were found\n",
        xid(79) + "NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x22:0x56:762)\n",
    ],
    "gpu-init-failed xid-fell-off-bus": [xid(79) + "NVRM: GPU 0000:86:00.0: RmInitAdapter failed!\n"],
    "runc-cve": ["# runc -v\nrunc version 1.1.4\nspec: 1.0.2-dev", "runc version 1.5.0-rc.2"],
    "toolkit-cve": ["NVIDIA Container Toolkit CLI version 1.17.8"],
    "xid-memory-error": [
        xid(48) + xid(63) + xid(45) + xid(43),
        xid(140),
        "NVRM: Xid (PCI:0000:01:00 GPU-I:05): 48",
        "Remapped Rows\n  Correctable Error : 0\n  Uncorrectable Error : 1\n  Pending : Yes\n",
        "Retired Pages\n  Double Bit ECC : 1\n  Pending Page Blacklist : Yes\n",
        "XidCriticalError: Xid=95 on Device=GPU-1111",
        "Remapping Failure Occurred        : Yes",
    ],
    "xid-reset-needed": [xid(119) + xid(154) + xid(31, 101), xid(109), xid(74), xid(149)],
    "xid-application": [xid(13) + xid(45), xid(69)],
    "xid-application xid-memory-error": [xid(48) + xid(31, card="86"), xid(13, 100) + xid(48, 9000)],
    "xid-other": [
        xid(94) + "CUDA error: uncorrectable ECC error encountered",
        xid(54),
        xid(92),
        xid(8),
        xid(14),
    ],
    "insufficient-gpu": [
        "0/4 nodes are available: 1 Insufficient cpu, 3 Insufficient nvidia.com/mig-1g.10gb."
    ],
    "admission-no-healthy-devices": [
        "requested number of devices unavailable for nvidia.com/gpu. Requested: 1, Available: 0",
        "can't allocate unregistered device nvidia.com/gpu",
    ],
    "shared-request-too-large": [
        "too large: maximum request size for shared resources is 1, which is unexpected"
    ],
    "mig-config-invalid": ["error building device map: more than one MIG device type present on node"],
    "gpushare-extender-bypassed": [
        "nvidia-container-cli: device error: no-gpu-has-2GiB-to-run: unknown device"
    ],
    "cuda-out-of-memory": [
        "RuntimeError: CUDA error: out of memory",
        "[HAMI-core ERROR]: cuMemoryAllocate failed res=2",
    ],
    "hami-memory-limit": [
        "CUDA out of memory.\n[HAMI-core ERROR (pid:14 allocator.c:53)]: Device 1 OOM 45298 / 41943"
    ],
    "unmetered-gpu-access": ["$ env\nNVIDIA_VISIBLE_DEVICES=all\n"],
    "dcgm-profiling-unavailable": ["Skipping line 21 ('DCGM_FI_PROF_SM_ACTIVE'): metric not enabled"],
    "orionx-license": [
        "2020/05/21 06:58:33 Fail to get device list. Retry in 2 seconds ...",
        "Cannot reach orion contoller...",
        'level=info msg="read license from license file"\n',
    ],
    "orionx-network-interface": [
        "2020/05/21 06:58:03 Waiting for network interface eth0",
        "2020-05-21 07:02:33 [INFO] Waiting for net eth0 becoming ready ...",
        "Network interface ens5 dose not have a valid IPv4 address.",
    ],
    "monitor-no-nvml": [
        "Error: Failed to initialize NVML\nError starting nv-hostengine: DCGM initialization error"
    ],
    "webhook-unreachable": [
        'Internal error occurred: failed calling webhook "pods.gpupool.io": connection refused'
    ],
    "stale-resource-capacity": ["ocr-0   0/1   OutOfaliyun.com/gpu-mem   0   5s"],
}
HARMLESS = [
    xid(45) + xid(154),
    "[    0.000000] Linux version 6.8.0-71-generic\n-- Reboot --",
    "runc version 1.1.4\n$ apt upgrade\nrunc version 1.3.6\nNVIDIA Container Toolkit CLI version 1.19.1",
    "r8169 0000:02:00.0 eth0: RTL8168h/8111h, 00:11:22:33:44:55, XID 79, IRQ 130",
    "nvidia: module verification failed: signature and/or required key missing - tainting kernel",
    "Command line: ro modprobe.blacklist=nouveau\n1700000 lines\nblacklist nouveau\n2026070 x",
    "modprobe: ERROR: could not insert 'vboxdrv': Key was rejected by service",
    "$ dmesg | grep -i 'fallen off the bus'\n$ journalctl -k | grep -E \"Xid|RmInitAdapter failed\"\n$",
    "Checked the node: no RmInitAdapter failed, and no sign of CUDA out of memory since Monday.",
    "0/4 nodes are available: 4 Insufficient memory, 2 Insufficient cpu.",
    "no healthy devices present; cannot allocate unhealthy devices devices.kubevirt.io/kvm",
    'no runtime for "kata" is configured; failed calling webhook "validate.nginx.ingress.kubernetes.io"',
    "Out of memory: Killed process 4242 (python3)\nOOMKilled",
    "Fabric\n State : Completed\nRemapping Failure Occurred : No\nPending : No",
    "request to query NVSwitch device information failed: NV_WARN_NOTHING_TO_DO",
    'memory manager: configured policy "Static" differs from state checkpoint policy "None"',
    "[HAMI-core Msg(14:1402:libvgpu.c:836)]: Initializing.....",
    'msg="read license from license file"\nmsg="serving on :9123"',
    "Bluetooth: No devices were found during the scan",
    "audio driver not loaded, skipping\nleftover grants: 3",
    'Failed calling webhook, failing open jobs.gpupool.io: failed calling webhook "jobs.gpupool.io"',
]
# gpupool's own messages: the words, which must occur in this source, and an example of the whole.
OWN = [
    ("container-lost-card", "src/gpupool/agent", "CardAccessLost", "Warning  {}  5s  gpupool"),
    ("over-grant", "src/gpupool/agent", "OverGrant", "Warning  {}  5s  gpupool"),
    ("over-grant", "src/gpupool/controller", "OverGrantEvicted", "Warning  {}  5s  gpupool"),
    ("card-out-of-service", "src/gpupool/agent", "CardUnhealthy", "Warning  {}  card 0: MIG mode"),
    ("xid-fell-off-bus", "src/gpupool/agent", "Xid ", "CardUnhealthy card 0 (GPU-11111111-2222): {}79: lost"),
    ("allocation-refused", "src/gpupool/agent", "NoGrant: gpupool's scheduler", "{}"),
    ("allocation-refused", "src/gpupool/agent", "CardMissing: this node", "{}"),
    ("allocation-refused", "src/gpupool/agent", "UnknownPod: gpupool cannot", "{}"),
    ("predecessor-still-running", "src/gpupool/agent", "PredecessorStillRunning: ", "{}"),
    ("device-nodes-missing", "src/gpupool/agent", "the node lacks /dev/", "{}nvidia-uvm."),
    ("cdi-spec-stale", "src/gpupool/agent", "driverDelivery is cdi, but no current spec", "{}"),
    (
        "driver-library-mismatch",
        "src/gpupool/agent",
        "cannot start NVML: ",
        "{}RM has detected an NVML/RM version mismatch.",
    ),
    ("agent-not-serving", "src/gpupool/scheduling", "NodesNotServing", "{}: no GPU node takes pods now"),
    *(
        ("request-does-not-fit", "src/gpupool/scheduling", code, "{}: asks 20 GiB on one card.")
        for code in (
            "InsufficientMemory",
            "InsufficientCompute",
            "NoFreeCard",
            "TooFewCards",
            "TooManyTenants",
        )
    ),
    ("quota-reached", "src/gpupool/picture", "QuotaExceeded", "1 {}: would pass the ceiling of 2 cards"),
    ("quota-reached", "src/gpupool/picture", "QuotaExceeded", "Warning  {}  5s  gpupool"),
    *(
        ("gang-waiting", "src/gpupool", code, "Warning  {}  5s  gpupool")
        for code in (
            "GangIncomplete",
            "GangDoesNotFit",
            "GangStarting",
            "GangMemberBlocked",
            "PodGroupMissing",
        )
    ),
    *(
        ("making-room", "src/gpupool/controller", code, "Warning  {}  5s (x2 over 9s)  gpupool")
        for code in (
            "WaitingForVictims",
            "Preempting",
            "Preempted",
            "Reclaimed",
            "GangBroken",
            "ElasticEvicted",
        )
    ),
    ("cards-cordoned", "src/gpupool/scheduling", "CardsCordoned", "{}: asks 20 GiB on one card."),
    ("turn-timed-out", "src/gpupool/agent", "TurnTimedOut", "Warning  {}  5s  gpupool"),
    ("not-admitted", "src/gpupool/controller", "NotAdmitted", "{}: the pod did not pass gpupool's webhook."),
    ("not-admitted", "src/gpupool/controller", "UnreadableRequest", "{}: version 9."),
    ("shim-limits-unreadable", "native/shim", "cannot use the limits in ", "gpupool: {}/x"),
    ("shim-cannot-load", "native/shim", "so the GPU is refused. It needs glibc", "{}"),
]
