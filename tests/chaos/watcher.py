"""Looks at the nodes all through the run, and keeps what the checks find."""

import time

from tests.chaos.checks import growth, overbooking

LOOK_S = 0.5
SAMPLE_S = 4


class Watcher:
    def __init__(self, api, nodes, say):
        self._api, self._nodes, self._say = api, nodes, say
        self.cards = {name: node.look().cards for name, node in nodes.items()}
        self._usable_mib = {card.uuid: card.usable_mib for cards in self.cards.values() for card in cards}
        self.findings, self.samples = {}, []
        self.looks = self.bindings = self.started = 0
        self.seen = set()  # the UIDs of the pods whose containers it has examined

    def report(self, findings):
        for finding in findings:
            if self.findings.setdefault((finding.check, finding.subject), finding) is finding:
                self._say(f"VIOLATION {finding.check}: {finding.subject}: {finding.detail}")

    def check_grants(self, pods):
        self.bindings += 1
        self.report(overbooking.in_grants(pods, self._usable_mib))

    def journal(self):
        return [entry for node in self._nodes.values() for entry in node.journal()]

    def sample(self):
        leader = self._api.leader()
        return [
            growth.Sample(
                each.id, each.pod, each.name, each.name == "agent" or each.pod == leader, self.started, *used
            )
            for node in self._nodes.values()
            for each in node.own_containers()
            if each.name in ("agent", "controller") and (used := node.footprint(each))
        ]

    def keep_looking(self, pods, stopping):
        while not stopping.wait(LOOK_S):
            for node in self._nodes.values():
                if suspected := self._examine(node, pods):
                    # The files of one look are not read in one instant, and the watch may lag.
                    time.sleep(LOOK_S / 5)
                    self.report(found for key, found in self._examine(node, pods).items() if key in suspected)

    def keep_sampling(self, stopping):
        while not stopping.wait(SAMPLE_S):
            self.started = len({entry.pod_uid for entry in self.journal() if entry.event == "started"})
            self.samples += self.sample()

    def _examine(self, node, pods):
        look, lives = node.look(), pods.lives()
        present = {pod["metadata"]["uid"] for pod in pods.now() if pod["status"]["phase"] != "Failed"}
        uids = {each.pod_uid for each in look.containers}
        self.looks += 1
        self.seen |= uids
        departed = {uid for uid in uids if uid in lives and uid not in present}
        return {(each.check, each.subject): each for each in overbooking.in_containers(look, departed)}
