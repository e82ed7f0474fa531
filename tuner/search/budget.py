"""Divides `--time-budget` between the search, the later stages and finalization."""

import math
from dataclasses import dataclass
from statistics import median

from graphtune.tuner.store.documents import RunManifest
from graphtune.tuner.store.trial_log import TrialLog

# Reserved to stop the workers, train the baseline, test the winner and write the report.
RESERVE_SECONDS, RESERVE_FRACTION, MAX_RESERVE_SECONDS = 18, 0.02, 120
FINALIZE_VALIDATION_COUNT = 5  # calibrating and testing a network take about as long as this many validations
WORKER_STARTUP_SECONDS = 8  # for a worker to import torch and build its network
# The fraction of the budget reserved for later stages: before any trial has completed, and at most.
FINALS_BUDGET_FRACTIONS = (0.0, 0.45)
BLEND_BUDGET_FRACTIONS = (0.5, 0.75)
# Relative to a search trial: a fold training and a training on all non-test rows; then a factor for other learners.
FOLD_COST, MEMBER_COST, OTHER_LEARNER_COST = 0.8, 1.2, 0.4


@dataclass(frozen=True)
class TimeBudget:
    trial_log: TrialLog  # of the search; its clock includes all invocations
    total_seconds: float = math.inf
    pending_rounds: float = 0  # rounds of trainings in later stages
    network_count: int = 1  # in the final model
    reserved_fractions: tuple[float, float] = FINALS_BUDGET_FRACTIONS
    runs_full_trials: bool = True  # whether the current stage's trainings take as long as a search trial

    @property
    def deadline(self) -> float:
        """The elapsed seconds of `trial_log` at which the current stage must stop."""
        if self.total_seconds == math.inf:
            return math.inf
        reserve_seconds = min(
            RESERVE_SECONDS + RESERVE_FRACTION * self.total_seconds, MAX_RESERVE_SECONDS, self.total_seconds / 2
        )
        val_seconds = next((trial.curve[-1].val_seconds for trial in reversed(self.trial_log.trials) if trial.curve), 0)
        usable_seconds = (
            self.total_seconds - reserve_seconds - self.network_count * FINALIZE_VALIDATION_COUNT * val_seconds
        )
        if not self.pending_rounds:
            return usable_seconds
        pending_seconds, max_pending_seconds = (
            fraction * max(usable_seconds, 0) for fraction in self.reserved_fractions
        )
        if self.median_trial_seconds:
            pending_seconds = self.pending_rounds * self.median_trial_seconds + WORKER_STARTUP_SECONDS
        return usable_seconds - min(pending_seconds, max_pending_seconds)

    @property
    def remaining_seconds(self) -> float:
        return self.deadline - self.trial_log.get_elapsed_seconds()

    @property
    def median_trial_seconds(self) -> float:
        """The median duration of the completed trials, or 0 if there is none."""
        return median([trial.seconds for trial in self.trial_log.trials if trial.status == "completed"] or [0])

    @property
    def can_start_trial(self) -> bool:
        """False if a full trial is expected to take longer than `remaining_seconds`."""
        if self.total_seconds == math.inf or not self.runs_full_trials:
            return True
        return not self.median_trial_seconds or self.remaining_seconds >= self.median_trial_seconds

    @property
    def is_exhausted(self) -> bool:
        """Whether the deadline has passed. It is extended until one epoch has produced a model, up to a limit."""
        has_model = any(trial.best_epoch for trial in self.trial_log.trials)
        return self.remaining_seconds <= 0 and (
            has_model or self.trial_log.get_elapsed_seconds() >= 2 * self.total_seconds + 120
        )


def estimate_blend_cost(manifest: RunManifest, with_learner_search: bool) -> float:
    """Return the cost of the stages after the search, in units of one search trial."""
    assert manifest.blend is not None
    blend, learner_costs = manifest.blend, {manifest.family: 1.0} | dict.fromkeys(manifest.learners, OTHER_LEARNER_COST)
    fold_trainings = manifest.folds * sum(learner_costs.values())
    if with_learner_search and blend.trials > 1:
        fold_trainings += blend.trials * len(manifest.learners) * OTHER_LEARNER_COST
    member_trainings = sum(
        cost * (manifest.members[name] + blend.extra_members / len(learner_costs))
        for name, cost in learner_costs.items()
    )
    return FOLD_COST * fold_trainings + MEMBER_COST * member_trainings
