"""Assigns the trials of a run's stages to workers, and logs what they report. It knows nothing of Ray."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from graphtune.datasets.shards import Shards
from graphtune.errors import RunError
from graphtune.models.epochs import EpochResult
from graphtune.models.worker import AssignedTrial, Assignment, Failure
from graphtune.tuner.execution.stage import Stage, StageGroup
from graphtune.tuner.reporting.progress import ProgressReporter
from graphtune.tuner.store.trial_log import Trial


class Executor:
    def __init__(self, stage_groups: Iterable[StageGroup], reporter: ProgressReporter) -> None:
        self.reporter = reporter
        self.stages: StageGroup = ()
        self.assignments: dict[str, tuple[Stage, list[Trial]]] = {}  # by worker ID
        self._stage_groups = iter(stage_groups)

    @property
    def startable_count(self) -> int:
        return sum(stage.startable_count for stage in self.stages)

    @property
    def next_doublings(self) -> int:
        """How often the resources of the trial that starts next have been doubled."""
        waiting = next((stage.queue.waiting for stage in self.stages if stage.startable_count), [])
        return waiting[0].resource_doublings if waiting else 0

    @property
    def has_cancelled_assignments(self) -> bool:
        """Whether a worker still trains for a stage that has ended. It must be stopped."""
        return any(stage not in self.stages for stage, _ in self.assignments.values())

    def update_stages(self) -> bool:
        """Close the finished stages and open the next ones. Return whether any stage is active."""
        while not self.stages or self.stages[0].is_finished:
            if self.stages:
                self.stages[0].queue.stop_running_trials()
                self._publish_updates(self.stages[0], [], apply_retention=True)
                self.reporter.close()
            self.stages = next(self._stage_groups, ())
            if not self.stages:
                return False
            for stage in self.stages:
                stage.queue.trial_log.start_clock(time.monotonic())
        return True

    def assign_trials(self, worker_id: str, gpu_peer_ids: Collection[str] = ()) -> tuple[Assignment, Shards] | None:
        """Start a trial or a stack on the worker. `gpu_peer_ids` are the workers that share its GPU."""
        peer_stages = [self.assignments[peer_id][0] for peer_id in gpu_peer_ids if peer_id in self.assignments]
        startable = (stage for stage in self.stages if stage.startable_count)
        stage = next((stage for stage in startable if not (stage.is_one_per_gpu and stage in peer_stages)), None)
        if stage is None:
            return None
        first_trial = stage.queue.get_next_trial()
        first_spec = stage.create_spec(first_trial)

        def can_stack(trial: Trial) -> bool:
            return trial.epoch_count == first_trial.epoch_count and stage.create_spec(trial).can_stack_with(first_spec)

        stack_size = stage.get_stack_size(first_spec.config, first_spec.shards) if first_spec.config.stack_key else 1
        trials, assigned = stage.queue.start_trials(stack_size, can_stack), []
        for trial in trials:
            if not trial.curve:
                stage.checkpoints.delete_checkpoint(trial.number)  # of an earlier training that was restarted
            spec = stage.create_spec(trial)
            assigned.append(AssignedTrial(trial.number, spec.config, spec.seed, trial.epoch_count, trial.score))
        self.assignments[worker_id] = stage, trials
        timeout_seconds, directory = stage.budget.remaining_seconds, stage.checkpoints.directory
        return Assignment(assigned, first_spec.initial_weights, directory, timeout_seconds), first_spec.shards

    def handle_epochs(self, worker_id: str, node: str, results: Mapping[int, EpochResult]) -> list[int]:
        """Log `results`, whose keys are trial numbers, and return the numbers of the trials that continue."""
        stage, trials = self.assignments.pop(worker_id)
        reported_trials = [trial for trial in trials if trial.number in results]
        previous_bests = [trial.best_epoch for trial in reported_trials]
        stage.queue.record_epochs([(trial, results[trial.number]) for trial in reported_trials], node)
        for trial, previous_best in zip(reported_trials, previous_bests, strict=True):
            if previous_best and trial.best_epoch is not previous_best:
                stage.checkpoints.delete_weights(trial.number, previous_best.epoch)
        if continuing := [trial for trial in trials if not trial.status]:
            self.assignments[worker_id] = stage, continuing
        self._publish_updates(stage, reported_trials, apply_retention=len(continuing) < len(trials))
        return [trial.number for trial in continuing]

    def handle_failure(self, worker_id: str, failure: Failure, can_double_resources: bool) -> None:
        stage, trials = self.assignments.pop(worker_id)
        if failure.cause == "storage":
            raise RunError(f"cannot save to {stage.checkpoints.directory}: {failure.message}")
        if len(trials) > 1 and failure.cause != "lost":
            # After another error than lack of memory, only training alone shows which trials are at fault.
            size = stage.queue.max_stack_size = len(trials) // 2 if failure.cause == "memory" else 1
            stage.queue.requeue_trials(trials)
            self.reporter.print_message(f"A stack of {len(trials)} continues in stacks of {size}: {failure.message}")
            return
        needs_memory = failure.cause == "memory" and can_double_resources
        can_retry, retried_numbers = needs_memory or failure.cause == "lost", []
        for trial in trials:
            if can_retry and stage.queue.retry_trial(trial, failure.message, doublings=int(needs_memory)):
                retried_numbers.append(str(trial.number))
            else:
                stage.queue.end_trial(trial, "failed", failure.message)
                (stage.checkpoints.directory.parent / f"error-trial-{trial.number}.txt").write_text(failure.traceback)
        if retried_numbers:
            cause = "it ran out of memory and gets a larger share" if needs_memory else "its worker was lost"
            name = f"{stage.progress_format.noun} {', '.join(retried_numbers)}"
            self.reporter.print_message(f"{name} starts again from its last checkpoint, if any: {cause}")
        self._publish_updates(stage, trials, apply_retention=True)

    def cancel_assignments(self) -> None:
        """Queue the running trials again, after all workers were stopped."""
        for stage, trials in self.assignments.values():
            stage.queue.requeue_trials(trials)
        self.assignments.clear()

    def show_progress(self, is_waiting_for_nodes: bool) -> None:
        stage = self.stages[0]
        self.reporter.update_progress(
            stage.queue, stage.progress_format, stage.budget.remaining_seconds, is_waiting_for_nodes
        )

    def _publish_updates(self, stage: Stage, trials: Sequence[Trial], apply_retention: bool) -> None:
        if stage.budget.trial_log is not stage.queue.trial_log and trials:
            stage.budget.trial_log.record_elapsed_time()  # so that the time spent still counts after a kill
        stage.on_update(trials)
        if apply_retention:
            stage.checkpoints.delete_unused_files(stage.get_retained_trials())
        for trial in trials:
            if trial.status:
                self.reporter.report_trial_end(trial, stage.queue.trial_log.metric, stage.progress_format)
