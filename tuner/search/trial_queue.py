"""Which trial of a stage runs next, and what ends it. Every decision is written to the trial log."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Self

from graphtune.models.epochs import EpochResult
from graphtune.search_spaces.schema import Params
from graphtune.tuner.store.trial_log import TIME_BUDGET_REASON, Trial, TrialLog, TrialStatus

if TYPE_CHECKING:
    from graphtune.tuner.search.pruner import Pruner

MAX_TRIALS = 100_000
MAX_WORKER_FAILURES = 8  # of one trial in a row, with no epoch between them
MAX_INITIAL_FAILURES = 3
PROMOTED_REASON = "promoted"  # of an unfinished trial that is not pruned again when its search resumes

# From the trials so far, and any params that the new ones must be able to stack with, to params or None.
Proposer = Callable[[Sequence[Trial], Params | None], Params | None]


def should_prune(trial_count: int, slot_count: int) -> bool:
    """If all trials run at once, stopping one saves no time and may lose the best."""
    return trial_count > slot_count


class TrialQueue:
    """Resumes the unfinished `trials` of `trial_log`, then starts proposed ones until it has `limit` points.

    Each proposed point has `repeat_count` trials.
    """

    def __init__(
        self,
        trial_log: TrialLog,
        propose: Proposer | None,
        limit: int,
        pruner: Pruner | None = None,
        trials: Iterable[Trial] | None = None,
        repeat_count: int = 1,
    ) -> None:
        self.trial_log, self.propose, self.pruner, self.repeat_count = trial_log, propose, pruner, repeat_count
        self.limit = limit * repeat_count  # of trials
        self.trials = list(trial_log.trials if trials is None else trials)
        self.running: dict[int, Trial] = {}
        self.max_stack_size = MAX_TRIALS  # lowered when a stack fails
        self._worker_failures: Counter[int] = Counter()
        if pruner:
            pruner.replay_trials(self.trials)
        never_trained = not any(trial.curve for trial in trial_log.trials)
        for trial in self.trials:
            if trial.status and (trial.reason == TIME_BUDGET_REASON or never_trained):
                trial_log.reopen_trial(trial, "resumed")
            elif trial.curve and not trial.status:
                self._update_status(trial)  # the driver may have died before it did so
        while len(self.trials) % repeat_count:  # or between starting two repeats
            self.trials.append(trial_log.start_trial(self.trials[-1].params, self.trials[-1].repeat + 1))
        self.waiting = [trial for trial in self.trials[: self.limit] if not trial.status]

    @classmethod
    def from_params(
        cls, trial_log: TrialLog, params_list: Sequence[Params], needs_restart: Callable[[Trial], bool]
    ) -> Self:
        """One trial for each of `params_list`. A logged one starts again from epoch 0 if it `needs_restart`."""
        trials = []
        for params in params_list:
            trial = next((logged for logged in trial_log.trials if logged.params == params), None)
            if trial is None:
                trial = trial_log.start_trial(params)
            elif needs_restart(trial):
                trial = trial_log.restart_trial(trial)
            trials.append(trial)
        return cls(trial_log, None, len(trials), trials=trials)

    @property
    def pending_count(self) -> int:
        """The number of trials that wait for a worker, including those that are not proposed yet."""
        return len(self.waiting) + max(0, self.limit - len(self.trials))

    @property
    def remaining_count(self) -> int:
        return len(self.running) + self.pending_count

    @property
    def failure_limit_reached(self) -> bool:
        """Whether `MAX_INITIAL_FAILURES` trials have ended and none has finished an epoch."""
        if any(trial.curve for trial in self.trial_log.trials):
            return False
        return sum(bool(trial.status) for trial in self.trials) >= MAX_INITIAL_FAILURES

    def get_next_trial(self) -> Trial:
        """Return the trial that starts next. `pending_count` must not be 0."""
        if not self.waiting:
            self._propose_trials(None)
        return self.waiting[0]

    def start_trials(self, stack_size: int = 1, can_stack: Callable[[Trial], bool] = lambda trial: True) -> list[Trial]:
        """Start the next trial, with others that it `can_stack` with, up to `stack_size` in all."""
        first_trial, stack_size = self.get_next_trial(), min(stack_size, self.max_stack_size)
        trials = [first_trial, *islice(filter(can_stack, self.waiting[1:]), stack_size - 1)]
        while len(trials) < stack_size and not first_trial.curve and len(self.trials) < self.limit:
            if not (proposed_trials := self._propose_trials(first_trial.params)):
                break
            trials += proposed_trials[: stack_size - len(trials)]
        self.running |= {trial.number: trial for trial in trials}
        self.waiting = [trial for trial in self.waiting if trial.number not in self.running]
        return trials

    def record_epochs(self, results: Sequence[tuple[Trial, EpochResult]], node: str) -> None:
        """Log the `results` of one stack, and end the trials that have finished or are pruned."""
        timestamp = time.time()
        for trial, result in results:
            self.trial_log.record_epoch(trial, result, node, timestamp)
            del self._worker_failures[trial.number]
        if self.pruner:
            self.pruner.record_results(results)
        for trial, _ in results:
            self._update_status(trial)

    def _propose_trials(self, stack_params: Params | None) -> list[Trial]:
        assert self.propose is not None
        params = self.propose(self.trials, stack_params)
        if params is None:
            return []
        trials = [self.trial_log.start_trial(params, repeat) for repeat in range(self.repeat_count)]
        self.trials += trials
        self.waiting += trials
        return trials

    def retry_trial(self, trial: Trial, reason: str, doublings: int = 0) -> bool:
        """Queue `trial` again after its worker failed. Return False once that has happened too often."""
        self._worker_failures[trial.number] += 1
        if self._worker_failures[trial.number] >= MAX_WORKER_FAILURES:
            return False
        self.trial_log.reopen_trial(trial, reason, doublings)
        self.requeue_trials([trial])
        return True

    def requeue_trials(self, trials: Iterable[Trial]) -> None:
        self.waiting += [self.running.pop(trial.number) for trial in trials if not trial.status]

    def end_trial(self, trial: Trial, status: TrialStatus, reason: str) -> None:
        self.trial_log.end_trial(trial, status, reason)
        self.running.pop(trial.number, None)

    def stop_running_trials(self) -> None:
        """End the partly trained trials at the time budget. A larger budget resumes them."""
        for trial in self.trials:
            if trial.curve and not trial.status:
                self.end_trial(trial, "pruned", TIME_BUDGET_REASON)

    def _update_status(self, trial: Trial) -> None:
        if end_reason := trial.curve[-1].end:
            self.end_trial(trial, "diverged" if end_reason == "diverged" else "completed", end_reason)
        elif self.pruner and trial.point_key in self.pruner.pruned_keys and trial.reason != PROMOTED_REASON:
            self.end_trial(trial, "pruned", "behind at a rung")
