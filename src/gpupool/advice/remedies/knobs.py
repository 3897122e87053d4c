"""The field that sizes a container in its own syntax, and how to write a smaller figure there."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gpupool.admission import REWRITTEN_ANNOTATION
from gpupool.advice.supposing import fields
from gpupool.advice.supposing.fields import Write
from gpupool.dialects import DialectSettings, alibaba, hami, kai, mig, native, nvidia, orionx, volcano
from gpupool.dialects.pod_view import Json, dig
from gpupool.model.names import MIG_MARKER_RESOURCE, SHARE_RESOURCE, WHOLE_CARD_RESOURCE
from gpupool.model.quantity import parse_quantity, quantity_of
from gpupool.model.request import ContainerRequest

STEP_MIB = 128
# With less, a CUDA context leaves a program nothing.
LEAST_MIB = 512
LEAST_PERCENT = 5
_SMALLEST_BYTE_COUNT = 10**6
_COMPUTE_KEYS = {hami.NAME: hami.COMPUTE, volcano.NAME: volcano.COMPUTE, alibaba.NAME: alibaba.COMPUTE}


class Knob(NamedTuple):
    """Counts in the field's own steps. Any figure from `least` to below `now` can be written."""

    now: int
    least: int
    write: Callable[[int], Iterable[Write]]


class Knobs:
    def __init__(self, pod: Json, asked: ContainerRequest, settings: DialectSettings, card_mib: int) -> None:
        """`card_mib` is the largest card that the pod accepts."""
        self._pod, self._asked, self._settings = pod, asked, settings
        self._container = fields.containers_of(pod)[asked.container]
        if asked.mig_profile:
            card_mib = min(card_mib, mig.nominal_mib(asked.mig_profile))
        self._memory_mib = card_mib + 1 if asked.whole else asked.memory_on(card_mib)
        self._is_fraction = asked.dialect == nvidia.NAME and asked.memory_percent is not None

    def memory(self) -> Knob:
        asked, settings = self._asked, self._settings
        if asked.whole:
            return self._in_mib(self._as_share, 1024 if asked.dialect == alibaba.NAME else STEP_MIB)
        if self._is_fraction:
            return self._in_percent(self._fraction)
        match asked.dialect:
            case hami.NAME:
                return self._hami_memory(hami.MEMORY, hami.MEMORY_PERCENT, settings.hami_memory_factor)
            case volcano.NAME:
                factor = settings.volcano_memory_factor
                return self._hami_memory(volcano.MEMORY, volcano.MEMORY_PERCENT, factor)
            case alibaba.NAME:
                return self._in_mib(lambda mib: self._alibaba_total(mib * asked.gpus), self._alibaba_unit_mib)
            case orionx.NAME:
                old = self._container.variable(orionx.MEMORY)
                return self._in_mib(
                    lambda mib: self._variable(orionx.MEMORY, _spelt(mib, old and old.raw, unit_mib=1))
                )
            case kai.NAME:
                return self._kai_memory()
        return self._in_mib(self._native_memory)

    def compute(self) -> Knob | None:
        asked = self._asked
        if asked.compute_percent is None or self._is_fraction:
            return None

        def write(percent: int) -> Iterable[Write]:
            if asked.dialect == orionx.NAME:
                return self._variable(orionx.COMPUTE, str(percent))
            return self._limit(_COMPUTE_KEYS.get(asked.dialect, native.COMPUTE), str(percent))

        return Knob(asked.compute_percent, LEAST_PERCENT, write)

    def cards(self) -> Knob:
        return Knob(self._asked.gpus, 1, self._count)

    def _in_mib(self, write: Callable[[int], Iterable[Write]], unit_mib: int = 1) -> Knob:
        step = -(-STEP_MIB // unit_mib) * unit_mib
        return Knob(-(-self._memory_mib // step), -(-LEAST_MIB // step), lambda steps: write(steps * step))

    def _in_percent(self, write: Callable[[int], Iterable[Write]]) -> Knob:
        return Knob(-int(-(self._asked.memory_percent or 100) // 1), LEAST_PERCENT, write)

    def _limit(self, key: str, value: str | None) -> list[Write]:
        return list(fields.limit(self._pod, self._container, key, value))

    def _variable(self, name: str, value: str) -> list[Write]:
        return [fields.variable(self._container, name, value)]

    def _sized_limit(self, key: str, mib: int, unit_mib: int) -> list[Write]:
        old = self._container.limit(key)
        return self._limit(key, _spelt(mib, old and old.raw, unit_mib))

    def _native_memory(self, mib: int) -> Iterator[Write]:
        """NVIDIA's time-sliced replicas have no size of their own."""
        if nvidia.SHARED in self._container.limits:
            yield from self._limit(nvidia.SHARED, None)
            yield from (
                each._replace(was=None) for each in self._limit(SHARE_RESOURCE, str(self._asked.gpus))
            )
        yield from self._limit(native.MEMORY, quantity_of(mib))

    def _as_share(self, mib: int) -> Iterator[Write]:
        """Beside a size, `nvidia.com/gpu` counts the cards of a share."""
        if self._asked.mig_profile:
            yield from self._limit(SHARE_RESOURCE, str(self._asked.gpus))
            yield from self._limit(self._asked.resource, None)
            yield from fields.leftover(self._pod, self._container, MIG_MARKER_RESOURCE)
        if self._asked.dialect != alibaba.NAME:
            yield from self._limit(native.MEMORY, quantity_of(mib))
            return
        yield from self._limit(alibaba.WHOLE_CARDS, None)
        if fields.is_admitted(self._pod):
            yield from fields.leftover(self._pod, self._container, WHOLE_CARD_RESOURCE)
        else:
            yield from self._limit(WHOLE_CARD_RESOURCE, None)
        yield from self._alibaba_total(mib * self._asked.gpus)
        if self._asked.gpus > 1:
            yield fields.label(self._pod, alibaba.COUNT_LABEL, str(self._asked.gpus))

    def _fraction(self, percent: int) -> Iterator[Write]:
        pod, container = self._pod, self._container
        respelt = fields.is_admitted(pod) or dig(pod, "metadata", "annotations", REWRITTEN_ANNOTATION)
        if nvidia.MILLICARDS in container.limits and not respelt:
            yield from self._limit(nvidia.MILLICARDS, str(percent * 10))
            return
        was = f"{(self._asked.memory_percent or 0) / 100:g}"
        yield from (each._replace(was=was) for each in self._limit(WHOLE_CARD_RESOURCE, f"{percent / 100:g}"))
        yield from fields.leftover(pod, container, nvidia.MILLICARDS)

    def _hami_memory(self, key: str, percent_key: str, factor: int) -> Knob:
        if self._asked.memory_percent:
            return self._in_percent(lambda percent: self._limit(percent_key, str(percent)))
        return self._in_mib(lambda mib: self._sized_limit(key, mib, factor), factor)

    @property
    def _alibaba_unit_mib(self) -> int:
        return 1024 if self._settings.aliyun_memory_unit == "GiB" else 1

    def _alibaba_total(self, mib: int) -> list[Write]:
        return self._sized_limit(alibaba.MEMORY, mib, self._alibaba_unit_mib)

    def _kai_memory(self) -> Knob:
        pod, annotations = self._pod, dig(self._pod, "metadata", "annotations")
        if self._asked.memory_percent:
            return self._in_percent(lambda part: [fields.annotation(pod, kai.FRACTION, f"{part / 100:g}")])
        prefix = f"{kai.PER_CONTAINER_PREFIX}{self._asked.container}.gpu-memory"
        if own := [key for key in (f"{prefix}.request", f"{prefix}.limit") if annotations.get(key)]:
            return self._in_mib(lambda mib: [fields.annotation(pod, key, quantity_of(mib)) for key in own])
        old = annotations[kai.MEMORY]
        return self._in_mib(lambda mib: [fields.annotation(pod, kai.MEMORY, _spelt(mib, old, unit_mib=1))])

    def _count(self, gpus: int) -> Iterator[Write]:
        pod, container, asked, count = self._pod, self._container, self._asked, str(gpus)
        keys = [WHOLE_CARD_RESOURCE, nvidia.SHARED, alibaba.WHOLE_CARDS, volcano.COUNT]
        keys += [asked.resource] if asked.mig_profile else []
        stated = [key for key in (*keys, self._settings.orion_resource) if container.limit(key)]
        for key in stated:
            yield from self._limit(key, count)
        if asked.dialect == kai.NAME:
            yield fields.annotation(pod, kai.COUNT, count)
        elif asked.dialect == orionx.NAME and container.variable(orionx.COUNT):
            yield from self._variable(orionx.COUNT, count)
        elif asked.dialect == alibaba.NAME and not asked.whole:
            yield fields.label(pod, alibaba.COUNT_LABEL, count)
            if asked.memory_mib:
                yield from self._alibaba_total(asked.memory_mib * gpus)
        if container.limit(SHARE_RESOURCE):
            yield from self._share_count(count, is_repeated=bool(stated))

    def _share_count(self, count: str, *, is_repeated: bool) -> Iterator[Write]:
        """Admission writes `gpupool.io/vgpu` on every share, and in place of HAMi's `nvidia.com/gpu`."""
        dialect, was = self._asked.dialect, str(self._asked.gpus)
        if fields.is_admitted(self._pod) and dialect == hami.NAME:
            yield from (each._replace(was=was) for each in self._limit(WHOLE_CARD_RESOURCE, count))
            yield from fields.leftover(self._pod, self._container, SHARE_RESOURCE)
        elif fields.is_admitted(self._pod) and (is_repeated or dialect in (kai.NAME, alibaba.NAME)):
            yield from (each._replace(field="") for each in self._limit(SHARE_RESOURCE, count))
        else:
            yield from self._limit(SHARE_RESOURCE, count)


def _spelt(mib: int, old: object, unit_mib: int) -> str:
    """With a unit only if the old figure had one."""
    has_unit = old is not None and (parse_quantity(old) or 0) >= _SMALLEST_BYTE_COUNT
    return quantity_of(mib) if has_unit or mib % unit_mib else str(mib // unit_mib)
