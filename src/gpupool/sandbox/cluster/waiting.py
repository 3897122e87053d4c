"""Waits for a part of the cluster, and says which part failed if it never comes."""

import time
from collections.abc import Callable, Sequence

from gpupool.errors import GpupoolError
from gpupool.sandbox.isolation.machine import Machine

TIMEOUT_S = 180  # many times what a busy two-core host needs
POLL_S = 0.2
MOST_REASONS = 20


class NotYetError(Exception):
    """What is still missing."""


def wait_for(
    subject: str, check: Callable[[], object], machines: Sequence[Machine], evidence: Callable[[], str]
) -> None:
    """Repeats `check` while it raises NotYetError. Gives up at once if a machine's service has failed.

    The time starts anew with each new reason, a few times: a bare node has many stages to go through.
    """
    deadline, reasons = time.monotonic() + TIMEOUT_S, set[str]()
    while True:
        _require_no_failed_service(machines)
        try:
            check()
        except NotYetError as reason:
            if str(reason) not in reasons and len(reasons) < MOST_REASONS:
                reasons.add(str(reason))
                deadline = time.monotonic() + TIMEOUT_S
            elif time.monotonic() > deadline:
                raise GpupoolError(
                    f"{subject} was not ready after {TIMEOUT_S:.0f} s: {reason}.\n{evidence()}"
                ) from None
            time.sleep(POLL_S)
        else:
            return


def _require_no_failed_service(machines: Sequence[Machine]) -> None:
    for machine in machines:
        for service, status in machine.ended_services().items():
            if status != 0:
                raise GpupoolError(
                    f"{service} on {machine.name} ended with status {status}.\n{machine.log_tail(service)}"
                )
