"""One run: settle the residents, churn under faults, let things come to rest, empty the pool and fill it."""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.chaos import faults, workloads
from tests.chaos.api import NAMESPACE, PODS, PatientApi, Pods
from tests.chaos.checks import ending
from tests.chaos.checks.disturbance import disturbed, upsets
from tests.chaos.checks.facts import Finding, Record
from tests.chaos.checks.refusals import with_refusals
from tests.chaos.checks.timing import last_api_return
from tests.chaos.churn import Churn
from tests.chaos.nodes import Node, node_listings_in, refusals_in, registrations_in
from tests.chaos.watcher import Watcher

INSTANCES = 4
GPUS = ["5xT4", f"3xA10,1xA100:{INSTANCES}x{workloads.MIG_PROFILE}", "none"]
VALUES = Path(__file__).with_name("values.yaml")
MOST_FAULTS_AT_ONCE = 3
FAULT_GAP_S = 1.5
# A card that keeps failing stays out for up to 64 s, and a busy machine is slow.
REST_S = 180
LONGEST_REST_S = 600
PROGRESS_S = 20


class Run:
    def __init__(self, sandbox, seed, fault_count, pod_count):
        self.seed, self._sandbox, self._fault_count, self._pod_count = seed, sandbox, fault_count, pod_count
        self._api = PatientApi(sandbox)
        self._nodes = {name: Node(sandbox, name) for name in sandbox.plan().gpus}
        self.began = time.monotonic()
        self.faults, self.waiting_at_rest, self.running_at_rest = [], 0, 0
        self.idle_before = self.idle_after = ()
        self._threads, self.cut_short = [], False
        self._emptied = math.inf

    def say(self, text):
        print(f"{time.monotonic() - self.began:6.0f} s  {text}", flush=True)

    def go(self):
        with ExitStack() as stack:
            for node in self._nodes.values():
                node.start(next(self._nodes["node1"].root.glob("usr/lib/*/libnvidia-ml.so.1")))
                stack.callback(node.stop)
            self.watcher = Watcher(self._api, self._nodes, self.say)
            self.pods = Pods(self._api, self.watcher.check_grants)
            self._churn = Churn(self._api, self.pods, self.seed)
            self._injector = faults.Injector(
                self._sandbox, self._api, self.pods, self._nodes, self.watcher.cards, self.seed
            )
            self._prepare()
            stack.enter_context(self._beside(self.pods.follow))
            stack.enter_context(self._beside(self.watcher.keep_sampling))
            stack.enter_context(self._beside(lambda stopping: self.watcher.keep_looking(self.pods, stopping)))
            self._start("one workload of each kind", workloads.residents())
            if not self.watcher.findings:
                with self._beside(self._churn.run):
                    self._inject_faults()
                self._come_to_rest()
                self._empty()
                self._fill()
            self.record = self._read_record()

    def _prepare(self):
        self._insist(
            lambda: self._api.attempt("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        )
        for name, value in workloads.PRIORITIES.items():
            body = {"metadata": {"name": name}, "value": value}
            self._api.attempt("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", body)
        for node, cards in self.watcher.cards.items():
            for card in cards:
                self._injector.quicken_parking(node, card.index)
        self._insist(lambda: self._churn.delete_all() and not self._api.get(PODS)["items"])
        self.idle_before = self.watcher.sample()

    def _start(self, what, wanted):
        self.say(f"Starting {what}")
        for workload in wanted:
            self._insist(lambda workload=workload: self._churn.keep(workload))

        def unplaced():
            waiting = (pod for pod in self.pods.now() if "nodeName" not in pod["spec"])
            return [
                Finding("leaked", pod["metadata"]["name"], f"has no room: {ending.describe(pod)}")
                for pod in waiting
            ]

        self._until_none(lambda: [*unplaced(), *self._not_running()])

    def _inject_faults(self):
        """Faults are spread over the pods and not over time, so that a slow machine gets the same run."""
        card_counts = {name: len(cards) for name, cards in self.watcher.cards.items()}
        planned = faults.plan(self.seed, self._fault_count, card_counts)
        first, under_way = self.watcher.started, {}
        self._said_at = self._moved_at = time.monotonic()
        self._last_started = first
        with ThreadPoolExecutor(MOST_FAULTS_AT_ONCE) as threads:
            for number, fault in enumerate(planned):
                if not self._wait_for_pods(first + (self._pod_count - first) * number / len(planned)):
                    break
                if earlier := under_way.get(faults.part_of(fault)):
                    earlier.result()
                under_way[faults.part_of(fault)] = injection = threads.submit(self._inject, fault)
                self._threads.append(injection)
                time.sleep(FAULT_GAP_S)
            else:
                self._wait_for_pods(self._pod_count)
            for each in under_way.values():
                each.result()

    def _inject(self, fault):
        self.faults.append(fault)
        if not self._injector.inject(fault):
            self.faults.remove(fault)
            self.watcher.report([Finding("run", f"{fault.kind} {fault.node}", "found nothing to hit")])

    def _wait_for_pods(self, count):
        while True:
            now, started = time.monotonic(), self.watcher.started
            if started != self._last_started:
                self._last_started, self._moved_at = started, now
            if now > self._said_at + PROGRESS_S:
                counts = (
                    f"{len(self.faults)} of {self._fault_count} faults, {started} of {self._pod_count} pods"
                )
                self._report_disturbances()
                self.say(f"{counts}, {len(self.watcher.findings)} violations")
                self._said_at = time.monotonic()  # on a busy machine, that took a while
            if self.cut_short:
                self.watcher.report([Finding("run", "the run", "was cut short")])
                return False
            if started >= count:
                return True
            if now > max(self._moved_at, last_api_return(list(self.faults))) + REST_S:
                self.watcher.report([Finding("stuck", "the pool", f"no pod has started for {REST_S} s")])
                return False
            self._pause()

    def _report_disturbances(self):
        """Early, but only once all that could excuse one has been seen."""
        found = upsets(self._read_record())
        self.watcher.report(
            disturbed((each for each in found if each.at < time.monotonic() - REST_S), self.began)
        )

    def _read_record(self):
        logs = {name: node.kubelet_log() for name, node in self._nodes.items()}
        lives = with_refusals(self.pods.lives(), refusals_in("\n".join(logs.values())))
        registrations = {name: registrations_in(log) for name, log in logs.items()}
        listings = {name: node_listings_in(log) for name, log in logs.items()}
        journal = self.watcher.journal()
        return Record(lives, journal, list(self.faults), registrations, self._emptied, listings)

    def _come_to_rest(self):
        self.say("The faults are over. Waiting until every pod that fits runs")
        calm = time.monotonic()
        self._until_none(lambda: [*self._not_running(since=calm), *ending.idle_servers(self.pods.now())])
        placed = ["nodeName" in pod["spec"] for pod in self.pods.now() if ending.is_live(pod)]
        self.running_at_rest, self.waiting_at_rest = placed.count(True), placed.count(False)

    def _empty(self):
        self.say("Deleting every workload, and looking for what is left")
        self._emptied = time.monotonic()
        self._insist(self._churn.delete_all)

        def left():
            for node in self._nodes.values():
                yield from ending.leftovers(self.pods.now(), node.look(), node.tenant_folders())
            self.idle_after = self.watcher.sample()
            yield from ending.open_descriptors(self.idle_before, self.idle_after)

        self._until_none(left)

    def _fill(self):
        """A whole card goes only where nothing is booked, so this finds a booking that has leaked."""
        whole = sum(not card.has_instances for cards in self.watcher.cards.values() for card in cards)
        counts = {"whole": whole, "mig": INSTANCES}
        wanted = [workloads.Workload(f"last-{kind}", kind, pods=count) for kind, count in counts.items()]
        self._start("a pod on each whole card and instance", wanted)

    def _not_running(self, since=0):
        """A tenant that has not read its memory back `since` then may hang in a call."""
        last = {(entry.pod_uid, entry.container): entry for entry in self.watcher.journal()}
        holding = {key for key, entry in last.items() if entry.event == "holding" and entry.at > since}
        looks = [node.look() for node in self._nodes.values()]
        return ending.not_running(self.pods.now(), self._churn.replicas(), looks, holding, INSTANCES)

    def _until_none(self, find):
        """Jobs go on making pods until they are complete, which is no sign of being stuck."""
        began = moved_at = time.monotonic()
        started = self.watcher.started
        while (found := list(find())) and time.monotonic() < min(moved_at + REST_S, began + LONGEST_REST_S):
            self._pause()
            if self.watcher.started != started:
                started, moved_at = self.watcher.started, time.monotonic()
        self.watcher.report(found)

    def _insist(self, attempt):
        deadline = time.monotonic() + REST_S
        while not attempt():
            assert time.monotonic() < deadline, "the API server keeps refusing"
            self._pause()

    def _pause(self):
        """A thread that has died must not pass for a check that finds nothing."""
        for thread in (thread for thread in self._threads if thread.done()):
            thread.result()
        time.sleep(0.5)

    @contextmanager
    def _beside(self, loop):
        stopping = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            self._threads.append(running := thread.submit(loop, stopping))
            try:
                yield
            finally:
                stopping.set()
            running.result()
