"""Whether what the containers hold, and what the bound pods were granted, fits the cards."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.chaos.checks.facts import Finding

RATIO = 2  # the chart's oversubscriptionRatio


@dataclass(frozen=True)
class Claim:
    owner: str
    mib: int
    compute: int = 0
    elastic: bool = False
    whole: bool = False


def needed(claims, figure):
    """The least capacity on which each elastic claim fits beside the reserved ones, and all by the ratio."""
    elastic = [getattr(each, figure) for each in claims if each.elastic]
    reserved = sum(getattr(each, figure) for each in claims if not each.elastic)
    return reserved + max([sum(elastic) / RATIO, *elastic])


def excess(claims, usable_mib):
    if len(claims) > 1 and any(each.whole for each in claims):
        return "a whole card is shared"
    if (mib := needed(claims, "mib")) > usable_mib:
        return f"{mib:.0f} of {usable_mib} MiB"
    if (compute := needed(claims, "compute")) > 100:
        return f"{compute:.0f}% of its compute"
    return None


def in_containers(look, departed=frozenset()):
    """`departed` are the UIDs of pods that Kubernetes has forgotten or failed. Their containers may linger,
    and count for the memory that they hold."""
    instances = Counter(node for each in look.containers for node in each.capabilities)
    for node in (node for node, holders in instances.items() if holders > 1):
        holders = [each for each in look.containers if node in each.capabilities]
        if sum(each.pod_uid not in departed or _holds_memory(look, each) for each in holders) > 1:
            yield Finding("overbooked", f"{look.node} {node}", f"held by {', '.join(map(str, holders))}")
    for card in look.cards:
        held = Counter()
        for pid, container_id in look.owners.items():
            held[container_id] += card.processes.get(pid, 0)
        on_card = [each for each in look.containers if card.minor in each.minors]
        for claims in _sums(card, [each for each in on_card if not each.capabilities], held, departed):
            if problem := excess(claims, card.usable_mib):
                yield _overbooked(f"{look.node} card {card.index}", f"containers hold {problem}", claims)
                break
        yield from _past_limits(look, card, held, on_card)
    for container in look.containers:
        if problem := _not_as_asked(container, look.cards):
            yield Finding("overbooked", str(container), problem)


def in_grants(pods, usable_mib):
    """`pods` are the API's objects, and `usable_mib` is by UUID. A MIG instance has no figure there."""
    for uuid, claims in granted(pods).items():
        if problem := excess(claims, usable_mib.get(uuid, float("inf"))):
            yield _overbooked(uuid, f"Grants book {problem}", claims)


def granted(pods):
    """Each card's claims. A server pod and the leg that it holds are one."""
    parts = {}
    for pod in pods:
        text = pod["metadata"].get("annotations", {}).get("gpupool.io/grant")
        if text and pod["status"]["phase"] not in ("Succeeded", "Failed"):
            grant = json.loads(text)
            tenant = grant.get("serves", pod["metadata"])
            for part in grant.get("legs") or [grant]:
                parts[tenant["uid"], part["node"]] = tenant["name"], part["containers"]
    claims = defaultdict(list)
    for name, containers in parts.values():
        for uuid in {card["uuid"] for each in containers for card in each["cards"]}:
            claims[uuid].append(_peak(name, containers, uuid))
    return claims


def _peak(name, containers, uuid):
    shares = [(each, card) for each in containers for card in each["cards"] if card["uuid"] == uuid]

    def peak(figure):
        inits = [card[figure] or 0 for each, card in shares if each["role"] == "init"]
        return max([sum(card[figure] or 0 for each, card in shares if each["role"] != "init"), *inits])

    kinds = (any(each.get(kind) for each, _ in shares) for kind in ("elastic", "whole"))
    return Claim(name, peak("memory_mib"), peak("compute_percent"), *kinds)


def _sums(card, containers, held, departed):
    """The live containers' limits, by the rules of fit. Then the reserved ones' limits beside all that
    elastic and departed containers hold: an elastic one starts at once, and takes memory only in its turn."""
    live = {each.id: _claim(each, card) for each in containers if each.pod_uid not in departed}
    yield list(live.values())
    reserved = {key: claim for key, claim in live.items() if not claim.elastic}
    others = [Claim(str(it), held[it.id]) for it in containers if it.id not in reserved and held[it.id]]
    yield [*reserved.values(), *others]


def _claim(container, card):
    if container.limits is None or card.uuid not in container.limits:
        return Claim(str(container), card.usable_mib, whole=True)
    mib, compute = container.limits[card.uuid]
    # A share that names no compute figure has a cap in its file, which books nothing.
    books_compute = container.ask is None or container.ask.compute
    return Claim(str(container), mib, compute if books_compute else 0, container.elastic)


def _holds_memory(look, container):
    return container.id in look.owners.values()


def _past_limits(look, card, held, on_card):
    by_id = {each.id: each for each in on_card}
    for container_id, mib in (+held).items():
        if (container := by_id.get(container_id)) is None:
            subject = f"{look.node} card {card.index}"
            yield Finding(
                "leaked", subject, f"{mib} MiB are held from {container_id}, which has no such card"
            )
        elif container.limits and mib > (limit := container.limits.get(card.uuid, (0,))[0]):
            yield Finding("overbooked", str(container), f"holds {mib} MiB under a limit of {limit} MiB")


def _not_as_asked(container, cards):
    ask, limits = container.ask, container.limits
    if ask is None or not container.minors:  # its cards are remote
        return None
    if ask.kind in ("whole", "mig"):
        count = len(container.capabilities) / 2 if ask.kind == "mig" else len(container.minors)
        if limits is not None or count != ask.cards:
            return f"asked for {ask}, and has {count:g} with the limits {limits}"
        return None
    if limits is None or not len(limits) == len(container.minors) == ask.cards:
        return f"asked for {ask}, and has {len(container.minors)} cards with the limits {limits}"
    for card in (card for card in cards if card.minor in container.minors):
        mib, compute = limits.get(card.uuid, (0, 0))
        capped = not ask.compute or compute == ask.compute or (container.elastic and compute < ask.compute)
        if abs(mib - ask.mib_on(card)) > 1 or not capped or container.elastic != (ask.kind == "elastic"):
            return f"asked for {ask}, and has {mib} MiB and {compute}% of card {card.index}"
    return None


def _overbooked(subject, problem, claims):
    holders = ", ".join(f"{each.owner} ({each.mib} MiB, {each.compute}%)" for each in claims)
    return Finding("overbooked", subject, f"{problem}: {holders}")
