"""A real local Kubernetes with simulated cards, in namespaces and cgroups of its own.

supply/ fetches binaries, images/ builds and serves container images, isolation/ makes machines out of
namespaces, and cluster/ runs Kubernetes and gpupool on those machines.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpupool.sandbox.lifecycle import Sandbox

__all__ = ["Sandbox"]


def __getattr__(name: str) -> Any:
    # Lazy, because every command run in the sandbox imports this package on its way in.
    if name != "Sandbox":
        raise AttributeError(name)
    from gpupool.sandbox.lifecycle import Sandbox

    return Sandbox
