"""Names, paths and ports on which the pods' specs and the programs in them agree."""

from gpupool.model.names import GROUP
from gpupool.model.names import LINK_ANNOTATION as LINK_ANNOTATION
from gpupool.model.names import SERVERS_ANNOTATION as SERVERS_ANNOTATION
from gpupool.model.names import TUNNEL_CONTAINER as TUNNEL_CONTAINER

NETWORK_ANNOTATION = f"{GROUP}/remote-network"
# On a server pod: its tenant's UID.
SERVES_LABEL = f"{GROUP}/serves"

COPY_CONTAINER = "gpupool-engine"  # the tenant's pod only
PREPARE_CONTAINER = "gpupool-prepare"  # its termination message is the pod's certificate
CONTAINERS = (COPY_CONTAINER, PREPARE_CONTAINER, TUNNEL_CONTAINER)

# Each volume is mounted at the top of the tree, where none of the pod's own can cover it.
KEYS_VOLUME = "gpupool-keys"  # gpupool's containers only
FACTS_VOLUME = "gpupool-facts"  # the pod's annotations
SHARED_VOLUME = "gpupool-remote"  # what the container that uses CUDA needs
VOLUMES = (KEYS_VOLUME, FACTS_VOLUME, SHARED_VOLUME)

# In FACTS_VOLUME.
GRANT_FILE = "grant"
LINK_FILE = "link"

# In SHARED_VOLUME. native/remote/client.c knows the first two.
STATE_FILE = "state"  # one line: READY, or what is wrong
CLIENT_FOLDER = "lib"
COPIED_FOLDER = "copied"
PRELOAD_FILE = "ld.so.preload"
SMI = "nvidia-smi"
LAUNCHER = "confine"
ENGINE_SOCKET = "engine.sock"
READY = "ready"

CERTIFICATE_LIFETIME_S = 24 * 3600
READINESS_PERIOD_S = 3  # of the tenant's sidecar
SERVER_PORT = 14832
# Not 127.0.0.1, which `kubectl port-forward` reaches.
CLIENT_HOST = "127.71.80.1"
FIRST_CLIENT_PORT = 14840


def mount_path(volume: str) -> str:
    return f"/.{volume}"
