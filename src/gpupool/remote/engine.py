"""All that gpupool knows of LUPINE, the engine that carries CUDA calls over TCP."""

from collections.abc import Sequence

VERSION = "v1.0.0"
# The build for Ubuntu 22.04 asks least of the tenant's glibc and of the node's driver.
_BUILD = f"{VERSION}-cuda-12.4.1-ubuntu22.04"
SERVER_IMAGE = f"ghcr.io/lupinemachines/lupine-server:{_BUILD}"
CLIENT_IMAGE = f"ghcr.io/lupinemachines/lupine-client:{_BUILD}-slim"

# Where the images keep the engine, and its files under that folder.
ROOT = "/opt/lupine"
SERVER_PROGRAM = "bin/lupine_driver_server"
CLIENT_LIBRARIES = ("lib/libcuda.so.1", "lib/libnvidia-ml.so.1")
FILES = (SERVER_PROGRAM, *CLIENT_LIBRARIES)

SERVERS_VARIABLE = "LUPINE_SERVER"
# Otherwise the client would put a driver that it finds in the image ahead of the granted cards.
CLIENT_VARIABLES = {"LUPINE_DISABLE_LOCAL": "1"}
# The client ignores any more.
MOST_SERVERS = 16


def server_list(endpoints: Sequence[tuple[str, int]]) -> str:
    """The value of SERVERS_VARIABLE. Cards are numbered in this order."""
    return ",".join(f"{host}:{port}" for host, port in endpoints)
