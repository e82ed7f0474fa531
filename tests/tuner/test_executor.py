"""The real executor, worker pool and worker loop on a fake clock, with a trainer that only advances that clock."""

import math
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from graphtune.models.cgib.config import CgibConfig
from graphtune.models.epochs import EpochResult
from graphtune.models.worker import Failure, Report, train_trials
from graphtune.tuner.cluster.launch_monitor import NodeFailures
from graphtune.tuner.execution.executor import Executor
from graphtune.tuner.execution.stage import Stage, TrialSpec
from graphtune.tuner.execution.worker_pool import IDLE_TIMEOUT_SECONDS, WorkerPool
from graphtune.tuner.reporting.progress import ProgressFormat, ProgressReporter
from graphtune.tuner.search.budget import TimeBudget
from graphtune.tuner.search.resources import Node, TrialResources
from graphtune.tuner.search.trial_queue import TrialQueue
from graphtune.tuner.store.checkpoints import CheckpointStore
from graphtune.tuner.store.trial_log import TrialLog

EPOCH_SECONDS = 100
SHARDS = SimpleNamespace(metadata=SimpleNamespace(metric="auroc"))
IDLE = Report("node", None)


class FakeClock:
    now = 0.0

    def monotonic(self):
        return self.now

    time = monotonic


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    for module in ("models.worker", "tuner.store.trial_log", "tuner.execution.executor", "tuner.execution.worker_pool"):
        monkeypatch.setattr(f"graphtune.{module}.time", clock)
    monkeypatch.setattr("graphtune.models.stack.TrainerStack", FakeStack)
    return clock


class FakeTrainer:
    """Its score and its weights follow from its seed and its epoch."""

    def __init__(self, clock, config, seed):
        self.clock, self.config, self.seed, self.state = clock, config, seed, SimpleNamespace(epoch=0)

    def train_until_validation(self, deadline):
        return FakeStack([self]).train_until_validation(deadline)[0]

    def record_epoch(self, seconds):
        self.state.epoch += 1
        end_reason = "last epoch" if self.state.epoch == self.config.epochs else None
        return EpochResult(
            self.state.epoch, seconds, 0.1, {}, {"auroc": self.seed + self.state.epoch / 100}, end_reason
        )

    def serialize_weights(self):
        return bytes([self.seed, self.state.epoch])

    create_checkpoint = serialize_weights

    def restore_checkpoint(self, checkpoint):
        self.seed, self.state.epoch = checkpoint


class FakeStack:
    def __init__(self, trainers):
        self.trainers, self.clock = trainers, trainers[0].clock

    def train_until_validation(self, deadline):
        seconds = min(EPOCH_SECONDS, max(deadline - self.clock.now, 1))
        self.clock.now += seconds
        return [trainer.record_epoch(seconds) for trainer in self.trainers]


def make_stage(directory, trial_count, epochs=3, seconds=math.inf, stack_size=1):
    trial_log = TrialLog(directory / "ledger.jsonl", "auroc")
    return Stage(
        queue=TrialQueue(trial_log, lambda trials, _: {"index": len(trials)}, trial_count),
        create_spec=lambda trial: TrialSpec(CgibConfig(epochs=epochs), SHARDS, trial.number),
        checkpoints=CheckpointStore(directory / "checkpoints"),
        get_retained_trials=lambda: trial_log.trials,
        budget=TimeBudget(trial_log, seconds),
        progress_format=ProgressFormat("trial", epochs),
        get_stack_size=lambda config, shards: stack_size,
    )


def make_pool(stage_groups, nodes, is_local=True):
    """Return a pool, and the last reply to each worker."""
    runtime = Mock(is_local=is_local, list_live_nodes=lambda: nodes, list_nodes=list, read_node_failures=NodeFailures)
    replies, executor = {}, Executor(stage_groups, ProgressReporter(quiet=True))
    pool = WorkerPool(executor, runtime, TrialResources(1, 0), None, replies.__setitem__, lambda shards: shards)
    pool.update_workers()
    return pool, replies


def send_report(pool, worker_id, report=IDLE):
    pool.handle_report(worker_id, report)
    pool.update_workers()


def run_on_one_worker(stage, clock, failure_report_number=None):
    """Return the status and the epoch count of each trial. The worker is lost at report `failure_report_number`."""
    pool, replies = make_pool([[stage]], [Node(1, 0)])
    family = SimpleNamespace(create_trainer=lambda config, shards, device, seed: FakeTrainer(clock, config, seed))
    report_numbers = count(1)

    def report_epochs(results):
        if next(report_numbers) == failure_report_number:
            raise ConnectionError
        send_report(pool, "worker", Report("node", results))
        return [] if pool.is_stopping else replies["worker"]

    pool.request_worker("worker")
    while not pool.is_stopping:
        send_report(pool, "worker")
        try:
            train_trials(replies["worker"][0], family, SHARDS, "cpu", stage.checkpoints, report_epochs)
        except ConnectionError:
            pool.remove_worker("worker", Failure("lost", "its worker was lost", ""))
            pool.request_worker("worker")
    return [(trial.status, trial.epoch_count) for trial in stage.queue.trial_log.trials]


def test_no_trial_starts_that_cannot_finish_within_the_time_budget(clock, tmp_path):
    assert run_on_one_worker(make_stage(tmp_path, 10, seconds=900), clock) == [("completed", 3)] * 2
    assert clock.now == 600


def test_the_time_budget_stops_a_running_trial_and_a_larger_one_resumes_it(clock, tmp_path):
    assert run_on_one_worker(make_stage(tmp_path, 1, epochs=9, seconds=400), clock) == [("pruned", 4)]
    assert run_on_one_worker(make_stage(tmp_path, 1, epochs=9, seconds=2000), clock) == [("completed", 9)]
    assert clock.now == 10 * EPOCH_SECONDS  # the last checkpoint was of epoch 3


def test_a_first_epoch_is_cut_short_to_give_a_model(clock, tmp_path):
    assert run_on_one_worker(make_stage(tmp_path, 5, seconds=60), clock) == [("pruned", 1)]
    assert clock.now < 60


def test_the_time_budget_runs_only_while_there_is_a_node(clock, tmp_path):
    stage, nodes = make_stage(tmp_path, 1, seconds=60), []
    pool, _ = make_pool([[stage]], nodes, is_local=False)
    for clock.now, nodes[:] in ((500, []), (600, [Node(4, 0)]), (610, [Node(4, 0)])):
        pool.update_workers()
    assert (stage.queue.trial_log.get_elapsed_seconds(), pool.is_stopping) == (10, False)


def test_workers_serve_background_and_later_stages_without_restarting(clock, tmp_path):
    first, background, last = (make_stage(tmp_path / name, 1, epochs=1) for name in "abc")
    pool, replies = make_pool([[first, background], [last, background], [background]], [Node(4, 0)])
    assert [bool(pool.request_worker(name)) for name in "xyz"] == [True, True, False]
    send_report(pool, "x")
    send_report(pool, "y")
    send_report(pool, "x", Report("node", {0: EpochResult(1, 1, 0.1, {}, {"auroc": 1}, "last epoch")}))
    send_report(pool, "x")
    assert [replies[name][0].checkpoint_directory.parent.name for name in "xy"] == ["c", "b"]


def test_an_idle_worker_exits_after_the_timeout(clock, tmp_path):
    pool, replies = make_pool([[make_stage(tmp_path, 2)]], [Node(2, 0)])
    for name in "xy":
        pool.request_worker(name)
        send_report(pool, name)
    send_report(pool, "y", Report("node", {1: EpochResult(1, 1, 0.1, {}, {}, "diverged")}))
    send_report(pool, "y")
    clock.now += IDLE_TIMEOUT_SECONDS + 1
    pool.update_workers()
    assert (list(pool.workers), replies["y"]) == (["x"], None)


def test_a_trial_that_runs_out_of_memory_gets_a_worker_with_twice_the_resources(clock, tmp_path):
    pool, replies = make_pool([[make_stage(tmp_path, 1)]], [Node(2, 0)])
    pool.request_worker("small")
    send_report(pool, "small")
    send_report(pool, "small", Report("node", Failure("memory", "out of memory", "")))
    send_report(pool, "small")
    assert (replies["small"], pool.request_worker("large")) == (None, TrialResources(2, 0))
    send_report(pool, "large")
    assert replies["large"][0].trials[0].number == 0


def test_each_trial_of_a_stack_has_its_own_log_entries_and_weights(clock, tmp_path):
    assert run_on_one_worker(make_stage(tmp_path, 4, stack_size=4), clock) == [("completed", 3)] * 4
    assert clock.now == 3 * EPOCH_SECONDS
    trials = TrialLog(tmp_path / "ledger.jsonl", "auroc").trials
    assert [[result.val["auroc"] for result in trial.curve] for trial in trials] == [
        pytest.approx([seed + 0.01, seed + 0.02, seed + 0.03]) for seed in range(4)
    ]
    assert {path.name: path.read_bytes() for path in (tmp_path / "checkpoints").iterdir()} == {
        f"trial-{seed}-epoch-3.safetensors": bytes([seed, 3]) for seed in range(4)
    }


def test_the_stack_of_a_lost_worker_resumes_from_its_checkpoints(clock, tmp_path):
    stage = make_stage(tmp_path, 4, epochs=5, stack_size=4)
    assert run_on_one_worker(stage, clock, failure_report_number=3) == [("completed", 5)] * 4
    assert clock.now == 6 * EPOCH_SECONDS  # only the unreported epoch trains twice
    assert [[result.epoch for result in trial.curve] for trial in stage.queue.trials] == [[1, 2, 3, 4, 5]] * 4


def test_the_time_budget_stops_a_stack_and_a_larger_one_resumes_it(clock, tmp_path):
    assert run_on_one_worker(make_stage(tmp_path, 6, 9, seconds=400, stack_size=3), clock) == [("pruned", 4)] * 3
    assert clock.now == 400
    assert run_on_one_worker(make_stage(tmp_path, 6, 9, seconds=1200, stack_size=3), clock) == [("completed", 9)] * 3
    assert clock.now == 1000


@pytest.mark.parametrize(("cause", "expected_sizes"), [("memory", [8, 4, 2, 1]), ("error", [8, 1])])
def test_a_failed_stack_is_halved_for_memory_and_split_up_for_an_error(clock, tmp_path, cause, expected_sizes):
    pool, replies = make_pool([[stage := make_stage(tmp_path, 8, stack_size=8)]], [Node(1, 0)])
    for size in expected_sizes:
        pool.request_worker("worker")
        send_report(pool, "worker")
        assert len(replies["worker"][0].trials) == size
        if size > 1:
            send_report(pool, "worker", Report("node", Failure(cause, "failed", "")))
    assert (stage.queue.remaining_count, [trial.status for trial in stage.queue.trials]) == (8, [None] * 8)
