from tests.advice.pool import Pool, edits_of, memory, pod

REMOTE = {"admission": {"remote": {"enabled": True, "image": "gpupool:test"}}}


def asker(cards):
    return pod(memory("4Gi") | {"gpupool.io/vgpu": cards}, annotations={"gpupool.io/remote": "true"})


async def test_advice_names_the_nodes_whose_cards_a_pod_would_borrow():
    pool = Pool(REMOTE).node("n1", 2).node("n2", 1)
    (fitting,) = await pool.why_file(asker(3))
    assert fitting.summary == "fits on n1, with remote cards on n1, n2"

    pool.pending(asker(4))
    (suggestion,) = (await pool.why()).suggestions
    assert list(edits_of(suggestion).values()) == [("4", "3")]
    assert (suggestion.nodes, suggestion.card_nodes) == (["n1"], ["n1", "n2"])
