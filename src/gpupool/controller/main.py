"""Wires the controller together."""

import asyncio
import socket

from gpupool.advice.settings import PoolSettings
from gpupool.controller import metrics
from gpupool.controller.admission.certificates import Certificates
from gpupool.controller.admission.webhook import webhook_app
from gpupool.controller.definitions import update_definition
from gpupool.controller.extender import extender_app
from gpupool.controller.leadership import Leadership
from gpupool.controller.peers import Peers
from gpupool.controller.settings import ControllerSettings
from gpupool.controller.term import Term
from gpupool.kube.client import ApiClient
from gpupool.kube.credentials import in_cluster
from gpupool.kube.events import EventRecorder
from gpupool.listeners import bounds
from gpupool.listeners.http import listening
from gpupool.portal.app import serving_portal
from gpupool.service import background, probes

WEBHOOK_PORT = 9443
PROBE_PORT = 9401
EXTENDER_PORT = 9402
# The Service keeps sending reviews for a moment after the pod is told to stop.
DRAIN_S = 2


async def serve(settings: ControllerSettings, stopping: asyncio.Event) -> None:
    async with ApiClient(in_cluster()) as api:
        events = EventRecorder(api, "gpupool")
        certificates = Certificates(api, settings.namespace, settings.webhook)
        leadership = Leadership(
            api,
            settings.namespace,
            settings.scheduler_lease,
            socket.gethostname(),
            lambda leaders_api, still_leading: Term(leaders_api, events, settings, still_leading),
        )
        peers = Peers(api, events, settings.namespace, settings.scheduler_lease, socket.gethostname())
        probes_and_metrics = probes(certificates.is_ready)
        probes_and_metrics.router.add_get("/metrics", metrics.scrape)
        async with (
            listening(webhook_app(settings.admission), None, WEBHOOK_PORT, bounds.WEBHOOK, certificates.tls),
            # The extender has no authentication, so only the kube-scheduler in this pod may reach it.
            listening(extender_app(leadership.serving_term), "127.0.0.1", EXTENDER_PORT, bounds.EXTENDER),
            listening(probes_and_metrics, None, PROBE_PORT, bounds.METRICS),
            serving_portal(api, PoolSettings.of(settings), settings.portal, leadership.picture),
            background(
                events.run(), certificates.run(), leadership.run(), peers.run(), update_definition(api)
            ),
        ):
            await stopping.wait()
            await asyncio.sleep(DRAIN_S)
