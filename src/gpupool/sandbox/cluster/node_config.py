"""The configuration of a node's containerd, pod network, kubelet and kube-proxy."""

import resource

from gpupool.sandbox.cluster import network
from gpupool.sandbox.cluster.control_plane import CONFIG
from gpupool.sandbox.images.catalogue import PAUSE_IMAGE

MIRRORS = "/etc/containerd/certs.d"
REGISTRY_URL = f"http://{network.CONTROL_ADDRESS}:{network.REGISTRY_PORT}"
CONTAINERD = f"""version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{PAUSE_IMAGE}"
  enable_cdi = true
  cdi_spec_dirs = ["/etc/cdi", "/var/run/cdi"]
  # Lowering the score takes CAP_SYS_RESOURCE, and AppArmor profiles would be loaded host-wide.
  restrict_oom_score_adj = true
  disable_apparmor = true

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
  conf_dir = "/etc/cni/net.d"

[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "{MIRRORS}"
"""
KUBE_PROXY = [
    "kube-proxy",
    f"--kubeconfig={CONFIG}/kube-proxy.conf",
    f"--cluster-cidr={network.POD_RANGE}",
    "--iptables-min-sync-period=100ms",
    "--oom-score-adj=0",
    # Zero leaves the host-wide conntrack settings alone.
    "--conntrack-max-per-core=0",
    "--conntrack-tcp-timeout-established=0",
    "--conntrack-tcp-timeout-close-wait=0",
]
QUICK_RESTARTS = {
    "featureGates": {"KubeletCrashLoopBackOffMax": True},
    "crashLoopBackOff": {"maxContainerRestartPeriod": "1s"},
}


def kubelet_command(number: int) -> list[str]:
    return [
        "kubelet",
        f"--config={CONFIG}/kubelet.yaml",
        f"--kubeconfig={CONFIG}/kubelet.conf",
        f"--node-ip={network.node_address(number)}",
        "--v=2",
    ]


def node_files(number: int, quick_restarts: bool) -> dict[str, str | dict[str, object]]:
    return {
        "/etc/containerd/config.toml": CONTAINERD,
        f"{MIRRORS}/_default/hosts.toml": f'server = "{REGISTRY_URL}"\n\n[host]\n',
        "/etc/cni/net.d/10-pods.conflist": _pod_network(number),
        f"{CONFIG}/kubelet.yaml": _kubelet() | (QUICK_RESTARTS if quick_restarts else {}),
    }


def _pod_network(number: int) -> dict[str, object]:
    addresses = {"type": "host-local", "subnet": network.pod_range(number), "routes": [{"dst": "0.0.0.0/0"}]}
    # Routed, because Services between pods on a bridge work only if the host has loaded br_netfilter.
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}


def _kubelet() -> dict[str, object]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {"x509": {"clientCAFile": f"{CONFIG}/ca.crt"}, "webhook": {"enabled": True}},
        "authorization": {"mode": "Webhook", "webhook": {"cacheUnauthorizedTTL": "1s"}},
        "tlsCertFile": f"{CONFIG}/kubelet.crt",
        "tlsPrivateKeyFile": f"{CONFIG}/kubelet.key",
        "clusterDNS": [network.CONTROL_ADDRESS],
        "clusterDomain": "cluster.local",
        "cgroupDriver": "cgroupfs",
        "maxPods": 110,
        # The host is shared, and may lack CAP_SYS_RESOURCE.
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "evictionHard": dict.fromkeys(("memory.available", "nodefs.available", "imagefs.available"), "100Mi"),
        "imageGCHighThresholdPercent": 100,
        # Bursts of pods start at once, and a device plugin's resources show without delay.
        "serializeImagePulls": False,
        "registryPullQPS": 0,
        "kubeAPIQPS": 200,
        "kubeAPIBurst": 400,
        "nodeStatusUpdateFrequency": "1s",
        "nodeStatusReportFrequency": "5m",
    }
