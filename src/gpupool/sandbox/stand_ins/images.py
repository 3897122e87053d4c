"""The stand-in driver and toolkit images, under the names of NVIDIA's own."""

from collections.abc import Sequence
from pathlib import Path

from gpupool.sandbox.images.layers import Layer, build_layer, write_program
from gpupool.sandbox.images.store import Image, ImageStore

GOOD_DRIVERS = ("595.91.07", "595.45.04", "580.105.08")
BAD_DRIVER = "590.44.01"  # here its module does not compile
TOOLKIT_IMAGE = "nvcr.io/nvidia/k8s/container-toolkit:v1.20.0"
# NVIDIA has no driver image for Debian, so a bare node says that it is Ubuntu.
OS_RELEASE = 'ID=ubuntu\nVERSION_ID="22.04"\nPRETTY_NAME="Ubuntu 22.04 LTS (gpupool sandbox)"\n'
VARIABLES = ("NVIDIA_VISIBLE_DEVICES=void", "PYTHONUNBUFFERED=1")


def driver_image(version: str) -> str:
    return f"nvcr.io/nvidia/driver:{version}-ubuntu22.04"


def publish_stand_ins(python: Sequence[Layer], store: ImageStore) -> None:
    def layer(program: str, *paths: str) -> Layer:
        text = Path(__file__).with_name(program).read_text()

        def fill(root: Path) -> None:
            for path in paths:
                write_program(root / path, text)

        return build_layer(fill, store.blobs)

    driver = layer("driver_container.py", "usr/local/bin/nvidia-driver")
    failing = build_layer(lambda root: write_program(root / "drivers/build-fails", ""), store.blobs)
    for version in (*GOOD_DRIVERS, BAD_DRIVER):
        layers = [*python, driver, *([failing] if version == BAD_DRIVER else [])]
        variables = [*VARIABLES, f"DRIVER_VERSION={version}"]
        store.publish(driver_image(version), Image(layers, ["nvidia-driver", "init"], variables=variables))
    names = ("nvidia-ctk-installer", "nvidia-toolkit")
    toolkit = layer(
        "toolkit_container.py", *(f"{top}/{n}" for top in ("work", "usr/local/bin") for n in names)
    )
    store.publish(TOOLKIT_IMAGE, Image([*python, toolkit], [f"/work/{names[0]}"], variables=VARIABLES))
