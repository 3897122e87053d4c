"""The control machine: etcd, the API server, the controller manager, the scheduler, DNS and the registry."""

from collections.abc import Mapping
from pathlib import Path

from gpupool.sandbox.cluster import network
from gpupool.sandbox.cluster.pki import ADMIN, Authority
from gpupool.sandbox.host import python_module
from gpupool.sandbox.isolation.machine import Machine
from gpupool.sandbox.supply.binaries import KUBERNETES_PREFIX, Binaries

CONFIG = "/etc/kubernetes"
ETCD_URL = "http://127.0.0.1:2379"
ETCD = [
    "etcd",
    "--data-dir=/var/lib/etcd",
    "--unsafe-no-fsync",
    "--heartbeat-interval=100",  # a lone member waits for one election before it serves
    "--election-timeout=500",
    f"--listen-client-urls={ETCD_URL}",
    f"--advertise-client-urls={ETCD_URL}",
]
API_SERVER = [
    "kube-apiserver",
    f"--etcd-servers={ETCD_URL}",
    f"--advertise-address={network.CONTROL_ADDRESS}",
    f"--secure-port={network.API_PORT}",
    f"--service-cluster-ip-range={network.SERVICE_RANGE}",
    "--authorization-mode=Node,RBAC",
    # OpenShift has the second on, and it refuses owner references that others accept.
    "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
    "--allow-privileged",
    f"--client-ca-file={CONFIG}/ca.crt",
    f"--tls-cert-file={CONFIG}/apiserver.crt",
    f"--tls-private-key-file={CONFIG}/apiserver.key",
    "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
    f"--service-account-key-file={CONFIG}/service-accounts.key",
    f"--service-account-signing-key-file={CONFIG}/service-accounts.key",
    "--kubelet-preferred-address-types=InternalIP",
    f"--kubelet-certificate-authority={CONFIG}/ca.crt",
    f"--kubelet-client-certificate={CONFIG}/admin.crt",
    f"--kubelet-client-key={CONFIG}/admin.key",
    # Without these, a pod's own kube-scheduler finds no extension-apiserver-authentication to read.
    f"--requestheader-client-ca-file={CONFIG}/ca.crt",
    "--requestheader-allowed-names=front-proxy",
    "--requestheader-username-headers=X-Remote-User",
]
SOLE_INSTANCE = ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400"]
CONTROLLER_MANAGER = [
    "kube-controller-manager",
    f"--kubeconfig={CONFIG}/controller-manager.conf",
    "--use-service-account-credentials",
    f"--service-account-private-key-file={CONFIG}/service-accounts.key",
    f"--root-ca-file={CONFIG}/ca.crt",
    "--node-monitor-period=1s",
    *SOLE_INSTANCE,
]
SCHEDULER = ["kube-scheduler", f"--kubeconfig={CONFIG}/scheduler.conf", *SOLE_INSTANCE]
COREFILE = f""".:53 {{
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {CONFIG}/admin.conf gpupool-sandbox
    }}
}}
"""


def boot_machine(
    machine: Machine,
    binaries: Binaries,
    authority: Authority,
    cgroups: Mapping[str, Path],
    mounts: Mapping[str, Path],
) -> None:
    """What the control machine and the nodes have in common."""
    authority.issue(machine.files / CONFIG.lstrip("/"), "admin", ADMIN)
    machine.write_file("/etc/hosts", f"127.0.0.1 localhost {machine.name}\n")
    machine.write_file("/etc/resolv.conf", "")
    machine.boot(
        [binaries.machine, binaries.base], {str(KUBERNETES_PREFIX): binaries.kubernetes, **mounts}, cgroups
    )


def start_api_server(
    control: Machine, binaries: Binaries, authority: Authority, cgroups: Mapping[str, Path]
) -> None:
    config = control.files / CONFIG.lstrip("/")
    names = [
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        "kubernetes.default.svc.cluster.local",
    ]
    authority.issue(
        config, "apiserver", "CN=apiserver", [network.CONTROL_ADDRESS, network.API_SERVICE_ADDRESS, *names]
    )
    authority.issue(config, "controller-manager", "CN=system:kube-controller-manager")
    authority.issue(config, "scheduler", "CN=system:kube-scheduler")
    authority.issue(config, "service-accounts", "CN=service-accounts")
    control.write_file(f"{CONFIG}/Corefile", COREFILE)
    boot_machine(control, binaries, authority, cgroups, mounts={})
    network.make_bridge(control)
    control.start({"etcd": ETCD, "kube-apiserver": API_SERVER})


def start_registry(control: Machine) -> None:
    arguments = [str(control.state.registry), network.CONTROL_ADDRESS, str(network.REGISTRY_PORT)]
    control.start({"registry": [*python_module("images.registry"), *arguments]}, "guest")


def start_controllers(control: Machine) -> None:
    dns = ["coredns", "-conf", f"{CONFIG}/Corefile"]
    control.start(
        {"kube-controller-manager": CONTROLLER_MANAGER, "kube-scheduler": SCHEDULER, "coredns": dns}
    )
