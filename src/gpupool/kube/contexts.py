"""The namespace that kubectl would use without -n."""

import os
import re
from pathlib import Path

from gpupool.kube.credentials import SERVICE_ACCOUNT

# Of an object or a namespace. It goes into a URL's path.
NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


def default_namespace(kubeconfig: str | None, context: str | None) -> str:
    """Call it after `from_kubeconfig`, which explains a file that cannot be used."""
    paths = kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    if not any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
        own = SERVICE_ACCOUNT / "namespace"
        return own.read_text().strip() if own.exists() else "default"

    from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

    loader = KubeConfigLoader(KubeConfigMerger(paths).config, active_context=context)
    return str((loader.current_context or {}).get("context", {}).get("namespace") or "default")
