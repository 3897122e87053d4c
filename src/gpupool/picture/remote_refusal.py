"""Why a pod that may have remote cards gets none."""

from msgspec.structs import replace

from gpupool.model.sizes import count_of, some_of
from gpupool.picture.remote_reach import RemoteReach
from gpupool.scheduling.allotting import Allotter
from gpupool.scheduling.claim import Claim
from gpupool.scheduling.placer import Nodes, Placer
from gpupool.scheduling.refusals.refusal import Refusal, describe_ask
from gpupool.scheduling.remote import MAX_LEGS, cards_asked, cards_in, part_of


def remote_refusal(
    claim: Claim, nodes: Nodes, reach: RemoteReach, allotter: Allotter, placer: Placer
) -> Refusal:
    request, lenders = claim.request, reach.lenders(claim)
    legs = allotter.legs_within_reach(claim)
    if cards_in(legs) == cards_asked(request):
        unfit = some_of(f"{node} ({why})" for node, why in reach.unfit_hosts(claim, nodes))
        detail = f"there are remote cards for it, but no node to run it on: {unfit}. Allow it other nodes."
        return Refusal("NodesNotServing", detail)
    barred = some_of(sorted(placer.ledger.nodes() - lenders)) if placer.ledger.nodes() - lenders else ""
    left_out = f" Not lending, for a taint, a cordon or lack of CPU: {barred}." if barred else ""
    if not lenders:
        step = "Tolerate the taint, or uncordon a node" if barred else "See `kubectl get gpunodes`"
        return Refusal("NoGpuNodes", f"no node can lend it a card.{left_out} {step}.")
    if not legs or request.cards.same_numa_node:
        refusal = placer.explain(request if legs else part_of(request, 1), lenders)
        return replace(refusal, detail=f"{refusal.detail} Cards on other nodes were considered.{left_out}")
    asks = describe_ask(request.containers[0], elastic=request.elastic)
    within = f"on {MAX_LEGS} nodes, the most for one pod" if len(legs) == MAX_LEGS else "in the whole pool"
    found = count_of(cards_in(legs), "card")
    return Refusal(
        "TooFewCards",
        f"asks {asks}. There is room on {found} {within}.{left_out} "
        f"Ask for {found} or for smaller shares, or wait for a pod to end.",
    )
