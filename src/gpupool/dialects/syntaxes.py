"""All the syntaxes side by side: their readers, their keys and their applications' variables."""

from collections.abc import Mapping

from gpupool.dialects import alibaba, hami, kai, mig, native, nvidia, orionx, volcano
from gpupool.dialects.settings import DialectSettings
from gpupool.model.card import Card
from gpupool.model.grant import Grant
from gpupool.model.request import Request

READERS = (
    native.read,
    nvidia.read_fraction,
    nvidia.read_shared,
    mig.read,
    alibaba.read,
    alibaba.read_whole_cards,
    orionx.read,
    hami.read,
    kai.read,
    kai.read_per_container,
    volcano.read,
)
ANNOTATIONS = native.ANNOTATIONS + hami.ANNOTATIONS + kai.ANNOTATIONS + volcano.ANNOTATIONS
# These ask for a GPU with no resource key. So do those that start with kai.PER_CONTAINER_PREFIX.
TRIGGER_ANNOTATIONS = (kai.FRACTION, kai.MEMORY)


class _ResourceNames(tuple[str, ...]):
    """MIG's keys cannot be listed, yet each is `in` it."""

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (isinstance(key, str) and mig.is_resource(key))


def gpu_resource_names(settings: DialectSettings) -> tuple[str, ...]:
    """Every resource key of every syntax. The scheduler must ignore them all."""
    fixed = native.RESOURCES + nvidia.RESOURCES + alibaba.RESOURCES + hami.RESOURCES + volcano.RESOURCES
    return _ResourceNames(dict.fromkeys((*fixed, settings.orion_resource)))


def application_variables(
    request: Request, grant: Grant, container: str, cards: Mapping[str, Card], settings: DialectSettings
) -> dict[str, str]:
    """What the container's own syntax tells its applications. `cards` is keyed by UUID."""
    asked = next((each for each in request.containers if each.container == container), None)
    own = grant.of(container)
    if asked is None or own is None or own.whole or not own.cards:
        return {}
    match asked.dialect:
        case alibaba.NAME:
            return alibaba.variables(own, grant, cards, settings)
        case orionx.NAME:
            return orionx.variables(own)
        case hami.NAME | volcano.NAME:
            return hami.variables(own)
        case kai.NAME:
            return kai.variables(asked, own, cards)
    return {}
