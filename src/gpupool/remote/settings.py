"""The chart's values under `remote`."""

from typing import Any

import msgspec

from gpupool.remote import engine


class EngineSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The two must be of one build."""

    server_image: str = engine.SERVER_IMAGE
    client_image: str = engine.CLIENT_IMAGE


class RemoteSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    enabled: bool = False
    image: str = ""  # gpupool's own
    pull_policy: str = "IfNotPresent"
    engine: EngineSettings = EngineSettings()
    # A NetworkAttachmentDefinition, as NAME or NAMESPACE/NAME. Empty for the pod network.
    network: str = ""
    # Stranded cards are on nodes with no CPU left. Stated, so that no LimitRange fills them in.
    server_resources: dict[str, Any] = msgspec.field(
        default_factory=lambda: {"requests": {"cpu": "0", "memory": "0"}}
    )
    server_tolerations: list[dict[str, Any]] = msgspec.field(
        default_factory=lambda: [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    )
    # Encrypting one connection at full speed takes most of a core.
    tunnel_resources: dict[str, Any] = msgspec.field(
        default_factory=lambda: {
            "requests": {"cpu": "10m", "memory": "48Mi"},
            "limits": {"cpu": "1", "memory": "192Mi"},
        }
    )

    @property
    def server_tunnel_resources(self) -> dict[str, Any]:
        """It requests only what the server does too: nothing, unless a LimitRange has a minimum to meet."""
        server, own = (each.get("requests") or {} for each in (self.server_resources, self.tunnel_resources))
        requests = {
            key: "0" if str(server.get(key, 0)) == "0" else own.get(key, "0") for key in ("cpu", "memory")
        }
        return self.tunnel_resources | {"requests": requests}
