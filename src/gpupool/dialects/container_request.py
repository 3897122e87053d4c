"""One container's request: the syntaxes must agree on one size and one number of cards."""

from gpupool.dialects import native, nvidia
from gpupool.dialects.ask import Ask
from gpupool.dialects.pod_view import ContainerView, PodView
from gpupool.dialects.problems import Code, RefusalError
from gpupool.dialects.settings import DialectSettings
from gpupool.dialects.syntaxes import READERS
from gpupool.dialects.values import Value
from gpupool.model.names import SHARE_RESOURCE
from gpupool.model.request import ContainerRequest

# Sizes outside this range come from a mistaken unit far more often than not.
_LIKELY_MEMORY_MIB = range(128, 512 * 1024)


def read_container(
    container: ContainerView, pod: PodView, settings: DialectSettings
) -> ContainerRequest | None:
    nvidia_count, share_count = nvidia.whole_count(container), container.limit(SHARE_RESOURCE)
    asks = [ask for read in READERS if (ask := read(container, pod, settings))]
    if len(asks) > 1:
        raise _mixed(asks[1].source, asks[0].source)
    ask = asks[0] if asks else _unsized(nvidia_count, share_count)
    if ask is None:
        return None
    if nvidia_count and not ask.counted_by_nvidia_key:
        raise _mixed(nvidia_count, ask.source)
    if share_count and ask.whole:
        raise _mixed(share_count, ask.source)
    gpus = _agreed_count(ask, [count for count in (nvidia_count, share_count) if count])
    if gpus is None and ask.zero_count_key:
        pod.problems.warning(
            Code.NO_EFFECT,
            ask.source.path,
            f"{ask.zero_count_key} is 0, so this container gets no GPU, and the pod may wait for ever for "
            f"a node that has {ask.source.key}. Remove this limit, or ask for a card.",
        )
        return None
    _warn_of_unlikely_size(ask, pod)
    return ContainerRequest(
        container=container.name,
        role=container.role,
        dialect=ask.dialect,
        gpus=gpus or 1,
        whole=ask.whole,
        mig_profile=ask.mig_profile,
        memory_mib=ask.memory_mib,
        memory_percent=ask.memory_percent,
        compute_percent=ask.compute_percent,
        implied_memory_percent=_implied_memory_percent(ask, settings),
    )


def _unsized(nvidia_count: Value | None, share_count: Value | None) -> Ask | None:
    if nvidia_count:
        return Ask(dialect=nvidia.NAME, source=nvidia_count, whole=True, counted_by_nvidia_key=True)
    return Ask(dialect=native.NAME, source=share_count) if share_count else None


def _mixed(value: Value, other: Value) -> RefusalError:
    return value.refusal(
        Code.MIXED_SYNTAXES,
        f"{value} and {other.key} ({other}) ask for this container's GPU in two ways. Remove one of them.",
    )


def _agreed_count(ask: Ask, counts: list[Value]) -> int | None:
    gpus, source = ask.gpus, ask.source
    for count in counts:
        if gpus not in (None, count.card_count()):
            raise count.refusal(
                Code.CONFLICTING_VALUES,
                f"counts {count.card_count()} cards, but {source.key} is for {gpus}. "
                "Remove this limit, or make them agree.",
            )
        gpus, source = count.card_count(), count
    return gpus


def _implied_memory_percent(ask: Ask, settings: DialectSettings) -> float | None:
    if ask.whole or ask.memory_mib or ask.memory_percent:
        return None
    return ask.implied_memory_percent or ask.compute_percent or settings.unsized_memory_percent


def _warn_of_unlikely_size(ask: Ask, pod: PodView) -> None:
    if ask.memory_mib is None or ask.memory_mib in _LIKELY_MEMORY_MIB:
        return
    too_small = ask.memory_mib < _LIKELY_MEMORY_MIB.start
    pod.problems.warning(
        Code.UNLIKELY_SIZE,
        ask.source.path,
        f"asks for {ask.memory_mib} MiB on each card, "
        f"{'too little for a CUDA context' if too_small else 'more than any card has'}. "
        "Check the unit, or write one, as in 8Gi.",
    )
