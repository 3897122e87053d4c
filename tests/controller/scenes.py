"""Requests, rules and a full pool, for the tests that play on a Stage."""

from tests.controller.stage import Stage
from tests.support.builders import request, share, whole

CARD, HALF = request(whole()), request(share(8000))

HIGH = {"priority": 100}


async def full(**card_counts):
    """With a pod of no priority on each card."""
    stage = await Stage(**card_counts).lead()
    for number in range(sum(card_counts.values())):
        stage.add(f"low-{number}", CARD, cpu=1)
    await stage.settle()
    return stage


LOCAL = {
    "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}]
}

VOLUME = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}

WEB = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
