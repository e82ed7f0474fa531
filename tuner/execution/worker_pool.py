"""Decides when workers start and exit, and passes messages between them and the executor."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from graphtune.datasets.shards import Shards
from graphtune.models.worker import Failure, Report
from graphtune.tuner.cluster.launch_monitor import NodeLaunchMonitor
from graphtune.tuner.cluster.runtime import RayRuntime
from graphtune.tuner.execution.executor import Executor
from graphtune.tuner.search.resources import TrialResources

POLL_INTERVAL_SECONDS = 0.5
IDLE_TIMEOUT_SECONDS = 120  # an idle worker then exits, so that an autoscaler can release its node


@dataclass
class Worker:
    doublings: int  # of its resources
    idle_since: float | None = None  # None while it starts or trains
    gpu_id: str = ""  # unique in the cluster; empty without a GPU


@dataclass
class WorkerPool:
    executor: Executor
    runtime: RayRuntime
    resources: TrialResources
    max_concurrent: int | None
    send_reply: Callable[[str, Any], None]  # each report of a worker gets exactly one
    share_shards: Callable[[Shards], Any]  # returns what a worker receives in their place

    def __post_init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.is_stopping = False
        self._last_poll_time = time.monotonic()
        self._launch_monitor = NodeLaunchMonitor(self.runtime.read_node_failures, self.executor.reporter.print_message)
        self._read_nodes()

    def request_worker(self, worker_id: str) -> TrialResources | None:
        """Register a new worker and return its resources, or return None if none is needed."""
        # One worker more than fits keeps an unknown autoscaler growing.
        slot_count = self.resources.count_slots(self.nodes) + (not self.runtime.is_local)
        doublings = self.executor.next_doublings
        unassigned = [worker for name, worker in self.workers.items() if name not in self.executor.assignments]
        spare_count = sum(worker.doublings == doublings for worker in unassigned)
        is_full = len(self.workers) >= min(slot_count, self.max_concurrent or slot_count)
        if is_full or spare_count >= self.executor.startable_count:
            return None
        self.workers[worker_id] = Worker(doublings)
        return self.resources.scale_up(doublings, self.nodes)

    def handle_report(self, worker_id: str, report: Report) -> None:
        if self.is_stopping:
            self.send_reply(worker_id, None)
        elif report.content is None:
            self.workers[worker_id].idle_since, self.workers[worker_id].gpu_id = time.monotonic(), report.gpu_id
        elif isinstance(report.content, Failure):
            self._handle_failure(worker_id, report.content)
            self.send_reply(worker_id, None)
        else:
            self.send_reply(worker_id, self.executor.handle_epochs(worker_id, report.node, report.content))

    def remove_worker(self, worker_id: str, failure: Failure) -> None:
        """Forget a worker that has died."""
        if not self.is_stopping and worker_id in self.executor.assignments:
            self._handle_failure(worker_id, failure)
        self.workers.pop(worker_id, None)

    def update_workers(self) -> None:
        """Advance the stages, and give each idle worker an assignment or tell it to exit."""
        if not self.is_stopping and time.monotonic() - self._last_poll_time >= POLL_INTERVAL_SECONDS:
            self._poll_nodes()
        if not self.is_stopping:
            self.is_stopping = not self.executor.update_stages() or self.executor.has_cancelled_assignments
        for worker_id, worker in list(self.workers.items()):
            if worker.idle_since is None:
                continue
            has_timed_out = time.monotonic() - worker.idle_since > IDLE_TIMEOUT_SECONDS
            if self.is_stopping or has_timed_out or worker.doublings != self.executor.next_doublings:
                del self.workers[worker_id]
                self.send_reply(worker_id, None)
            elif work := self.executor.assign_trials(worker_id, self._list_gpu_peers(worker)):
                assignment, shards = work
                worker.idle_since = None
                self.send_reply(worker_id, (assignment, self.share_shards(shards)))

    def _list_gpu_peers(self, worker: Worker) -> list[str]:
        return [name for name, other in self.workers.items() if worker.gpu_id and other.gpu_id == worker.gpu_id]

    def _poll_nodes(self) -> None:
        elapsed_seconds = time.monotonic() - self._last_poll_time
        self._last_poll_time += elapsed_seconds
        if not self.live_slot_count:
            self.executor.stages[0].budget.trial_log.exclude_time(elapsed_seconds)  # nothing could train
        if not self.runtime.is_local:
            self._launch_monitor.check_nodes(elapsed_seconds, has_workers=bool(self.live_slot_count))
            self._read_nodes()
        self.executor.show_progress(is_waiting_for_nodes=not self.live_slot_count)

    def _read_nodes(self) -> None:
        live_nodes = self.runtime.list_live_nodes()
        self.nodes, self.live_slot_count = self.runtime.list_nodes(live_nodes), self.resources.count_slots(live_nodes)

    def _handle_failure(self, worker_id: str, failure: Failure) -> None:
        doublings, scale = self.workers[worker_id].doublings, partial(self.resources.scale_up, nodes=self.nodes)
        self.executor.handle_failure(worker_id, failure, can_double_resources=scale(doublings + 1) != scale(doublings))
