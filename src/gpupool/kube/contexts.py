"""The namespace that kubectl would use without -n."""

import re

from gpupool.kube.credentials import SERVICE_ACCOUNT
from gpupool.kube.kubeconfig import kubeconfig_files, read_context

# Of an object or a namespace. It goes into a URL's path.
NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


def default_namespace(kubeconfig: str | None, context: str | None) -> str:
    if files := kubeconfig_files(kubeconfig):
        return read_context(files, context).namespace
    own = SERVICE_ACCOUNT / "namespace"
    return own.read_text().strip() if own.exists() else "default"
