"""Learns prices in a thread, so that no pod waits for it. If it fails, the last prices stay."""

import asyncio
import logging

from gpupool.controller import metrics
from gpupool.scheduling.placer import Placer
from gpupool.scheduling.pricing.prices import solve_prices

log = logging.getLogger(__name__)
LOOK_S = 0.2


async def keep_prices_fresh(placer: Placer) -> None:
    while True:
        if placer.prices_due:
            await reprice(placer)
        await asyncio.sleep(LOOK_S)


async def reprice(placer: Placer) -> None:
    try:
        placer.adopt(await asyncio.to_thread(solve_prices, placer.survey()))
    except Exception:
        log.exception("keeping the last prices")
        metrics.REPRICINGS.labels("failed").inc()
    else:
        metrics.REPRICINGS.labels("ok").inc()
