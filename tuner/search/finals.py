"""Finals: the top trials train again, and the best mean wins. Those tied with it join its ensemble."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from graphtune.datasets.shards import DatasetMetadata
from graphtune.models.evaluation.metrics import get_metric_direction
from graphtune.search_spaces.schema import FinalsConfig, Params
from graphtune.tuner.store.documents import Finalist
from graphtune.tuner.store.selection import get_best_trial, select_top_trials
from graphtune.tuner.store.trial_log import Trial, TrialLog

SMALL_VALIDATION_ROWS = 500  # below this, the choice of validation rows dominates the noise
FOLD_ROUNDS = 4
STANDARD_ERRORS = 2


class FinalTraining(NamedTuple):
    trial: Trial  # of the search, whose settings it has
    result: Trial  # that trial itself, or its rerun in the finals' trial log


class FinalsResult(NamedTuple):
    trial: Trial  # the winner
    finalists: list[Finalist]  # the winner first; empty unless all finished a round
    members: list[FinalTraining]  # of the final model, the winner's own first


def list_rounds(repeats: int, metadata: DatasetMetadata) -> list[Params]:
    """Return the rounds, in each of which every finalist trains once. One with a `fold` validates on other rows."""
    seed_rounds: list[Params] = [{"round": number} for number in range(1, repeats + 1)]
    has_small_validation = metadata.split == "random" and metadata.counts["val"] < SMALL_VALIDATION_ROWS
    fold_rounds: list[Params] = [
        {"round": -1 - fold, "fold": fold} for fold in range(FOLD_ROUNDS if has_small_validation else 0)
    ]
    return [*seed_rounds[:1], *fold_rounds, *seed_rounds[1:]]


def list_rerun_params(top_trials: Sequence[Trial], finals: FinalsConfig, metadata: DatasetMetadata) -> list[Params]:
    """Order the reruns by round, so that `top_trials` have equally many if the time budget ends the stage."""
    repeats = finals.repeats * finals.top // max(len(top_trials), 1)  # fewer finalists share the same number of seeds
    return [
        {"trial": trial.number} | round_params
        for round_params in list_rounds(repeats, metadata)
        for trial in top_trials
    ]


def select_winner(
    trials: Sequence[Trial], rerun_log: TrialLog, finals: FinalsConfig | None, finalized_trial: Trial | None = None
) -> FinalsResult | None:
    """Rank the finalists by mean score. Without a completed rerun, select `finalized_trial` or the best trial."""
    metric, best_trial = rerun_log.metric, finalized_trial or get_best_trial(trials)
    if best_trial is None:
        return None
    top_trials = select_top_trials(trials, finals.top) if finals else []
    completed_reruns = {
        (rerun.params["trial"], rerun.params["round"]): rerun
        for rerun in rerun_log.trials
        if rerun.status == "completed"
    }
    if not any(trial.number == number for trial in top_trials for number, _ in completed_reruns):
        return FinalsResult(best_trial, [], [FinalTraining(best_trial, best_trial)])
    common_rounds = sorted(
        {
            round_number
            for _, round_number in completed_reruns
            if all((trial.number, round_number) in completed_reruns for trial in top_trials)
        }
    )
    scores = np.array(
        [
            [trial.score, *(completed_reruns[trial.number, round_number].score for round_number in common_rounds)]
            for trial in top_trials
        ]
    )
    means = scores.mean(1)
    margin = _compute_tie_margin(scores) if common_rounds and len(top_trials) > 1 else 0
    ranked_rows, is_tied = np.argsort(-means, kind="stable"), means.max() - means <= margin
    finalists = (
        [
            _summarize_finalist(
                top_trials[row], (get_metric_direction(metric) * scores[row]).tolist(), bool(is_tied[row])
            )
            for row in ranked_rows
        ]
        if common_rounds
        else []
    )
    # A network from a fold has trained on the validation rows, by which the ensemble is calibrated.
    seed_reruns = [rerun for rerun in completed_reruns.values() if "fold" not in rerun.params]
    tied_trials = [top_trials[row] for row in ranked_rows if is_tied[row]]
    members = [
        FinalTraining(trial, result)
        for trial in tied_trials
        for result in (trial, *(rerun for rerun in seed_reruns if rerun.params["trial"] == trial.number))
    ]
    return FinalsResult(tied_trials[0], finalists, members)


def _summarize_finalist(trial: Trial, scores: list[float], is_tied: bool) -> Finalist:
    """`scores` have the metric's own sign: the search's, then one per round that all finalists finished."""
    return Finalist(trial=trial.number, scores=scores, mean=fmean(scores), deviation=stdev(scores), tied=is_tied)


def _compute_tie_margin(scores: np.ndarray) -> float:
    """Return the largest difference of row means of `scores` that noise explains, excluding per-round effects."""
    row_count, column_count = scores.shape
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    variance = np.square(residuals).sum() / ((row_count - 1) * (column_count - 1))
    return STANDARD_ERRORS * math.sqrt(2 * variance / column_count)
