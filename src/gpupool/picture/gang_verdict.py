"""Whether a gang can start now, and if not, why."""

from collections.abc import Sequence

from gpupool.model.sizes import count_of
from gpupool.picture.groups import GangState
from gpupool.picture.picture import Picture
from gpupool.scheduling.allotting import has_host_room
from gpupool.scheduling.claim import GangKey, Tenancy
from gpupool.scheduling.lineups import Applicant
from gpupool.scheduling.refusals.refusal import Refusal


def incomplete(key: GangKey, state: GangState) -> Refusal | None:
    namespace, name = key
    if state.size is None:
        step = "Create it, or take the group's label or annotation off the pod"
        return Refusal(
            "PodGroupMissing", f"there is no PodGroup {name} in the namespace {namespace}. {step}."
        )
    if missing := max(state.needed - len(state.waiting), 0):
        have = f"needs {count_of(state.size, 'pod')}, and has {state.size - missing}"
        return Refusal(
            "GangIncomplete", f"its gang {name} {have}. Create the other {missing}, or lower minMember."
        )
    return None


def rooms_for(picture: Picture, members: Sequence[Applicant], needed: int) -> list[Tenancy] | Refusal:
    """Room for `needed` of the members or more. Books nothing."""
    rooms = picture.allotter.place_gang(members, needed)
    if len(rooms) >= needed:
        return rooms
    placed = {room.claim.uid for room in rooms}
    left_out = next((each for each in members if each.claim.uid not in placed), None)
    if left_out is None or left_out.claim.gang is None:
        return Refusal("GangIncomplete", "a pod of its gang has no usable Request. Create that pod again.")
    with picture.books.supposing(rooms):
        cause = _obstacle(picture, left_out, rooms)
    gang, pods = left_out.claim.gang[1], count_of(needed, "pod")
    summary = f"its gang {gang} needs {pods} at once, and there is room for {len(rooms)}"
    code = cause.code if cause.code == "QuotaExceeded" else "GangDoesNotFit"
    return Refusal(code, f"{summary}. The next, {left_out.claim.name}: {cause.detail}")


def _obstacle(picture: Picture, member: Applicant, rooms: Sequence[Tenancy]) -> Refusal:
    claim, nodes = member.claim, member.nodes_beside(rooms)
    with_host = [node for node in nodes if has_host_room(picture.books, node, claim.host)]
    if picture.allotter.place(claim, with_host):
        return Refusal("", "fits only outside the domain that the gang must share. Relax its pod affinity.")
    if picture.allotter.place(claim, nodes):
        return Refusal("", "the nodes that have the cards lack the CPU or memory. Ask for less of those.")
    if nodes != member.nodes and picture.allotter.place(claim, member.nodes):
        return Refusal(
            "", "fits only beside a pod that its anti-affinity, spread or ports rule out. Relax those."
        )
    return picture.explain(claim, nodes)
