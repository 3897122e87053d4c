"""Where an image is pulled from at an air-gapped site. The chart's `gpupool.mirrored` is the same rule."""

import re

# As container runtimes read a name: its first part is a registry only if it looks like a host.
_REGISTRY = re.compile(r"^([^/]*[.:][^/]*|localhost)/")


def mirrored(image: str, registry: str) -> str:
    """`image` with `registry` in place of its own. With no registry, or if it is there already, it stays."""
    prefix = registry.removesuffix("/") + "/"
    if not registry or not image or image.startswith(prefix):
        return image
    return prefix + _REGISTRY.sub("", image)
