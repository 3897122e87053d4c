from types import SimpleNamespace

from gpupool.agent.accounting.causes import Stranger
from gpupool.agent.accounting.census import Holder
from gpupool.agent.containers.pods import NodePods
from gpupool.agent.reporting.notices import ADVICE, DELETED_POD_GRACE_S, FORGET_S, Notices
from gpupool.model.card import Cause
from tests.support.builders import Clock, cards


def times_told(cause, present_at, absent_at=()):
    clock, told = Clock(0), []
    notices = Notices(
        SimpleNamespace(record=lambda *_: told.append(clock.now)), None, NodePods(None, "a"), clock
    )
    for clock.now in sorted((*present_at, *absent_at)):
        holders = [Holder(7, 300, stranger=Stranger(cause, "x"))] if clock.now in present_at else []
        notices.tell(SimpleNamespace(cards=cards("a", 16000), states=(), holders={"a-0": holders}))
    return told


def test_a_program_that_comes_and_goes_is_told_of_once_until_it_stays_away():
    assert times_told(Cause.HOST_PROCESS, [0, 1, 60, 61 + FORGET_S], [30, 90]) == [0, 61 + FORGET_S]


def test_a_deleted_pod_is_told_of_only_if_its_process_stays():
    assert times_told(Cause.DELETED_POD, [0, 1], [2, 20]) == []
    assert times_told(Cause.DELETED_POD, [0, 1, DELETED_POD_GRACE_S]) == [DELETED_POD_GRACE_S]


def test_every_cause_but_a_display_server_is_told_with_its_next_step():
    assert times_told(Cause.HOST_GRAPHICS, [0, 60]) == []
    assert set(Cause) - ADVICE.keys() == {Cause.HOST_GRAPHICS}
