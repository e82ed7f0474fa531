"""Ranks trials, and selects the finalists and the weights to retain. Ties go to the trial that is listed first.

The repeats of a point, which have equal params and different seeds, rank by their mean score.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from graphtune.tuner.store.trial_log import Trial

MIN_COMPLETED_POINTS, POINTS_PER_COMPLETED_POINT = 3, 8  # a smaller search completes one point in so many


def group_repeats(trials: Iterable[Trial]) -> list[list[Trial]]:
    """Return the trials of each point."""
    points = defaultdict(list)
    for trial in trials:
        points[trial.point_key].append(trial)
    return list(points.values())


def compute_mean_score(repeats: Sequence[Trial]) -> float:
    """Return the mean score of those `repeats` that have one, or minus infinity."""
    return fmean([trial.score for trial in repeats if trial.best_epoch] or [repeats[0].score])


def rank_points(trials: Iterable[Trial]) -> list[list[Trial]]:
    """Return the scored trials of each point, with the best point first and its best repeat first."""
    points = group_repeats(trial for trial in trials if trial.best_epoch)
    points.sort(key=lambda repeats: -compute_mean_score(repeats))
    return [sorted(repeats, key=lambda trial: -trial.score) for repeats in points]


def rank_trials(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for repeats in rank_points(trials) for trial in repeats]


def get_best_trial(trials: Sequence[Trial]) -> Trial | None:
    return next(iter(rank_trials(trials)), None)


def select_top_trials(trials: Sequence[Trial], top_count: int) -> list[Trial]:
    """Return the best repeat of each of the `top_count` best points that completed."""
    points = [repeats for repeats in rank_points(trials) if all(trial.status != "pruned" for trial in repeats)]
    return [repeats[0] for repeats in points if repeats[0].status == "completed"][:top_count]


def select_promoted_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Return all repeats of the pruned points that must train again for the search to have enough completed points."""
    pruned_points, completing_count = [], 0
    for repeats in rank_points(trials):
        if any(trial.status == "pruned" and not trial.is_resumable for trial in repeats):
            pruned_points.append(repeats)
        elif all(trial.status == "completed" or trial.is_resumable for trial in repeats):
            completing_count += 1
    pruned_points.sort(key=lambda repeats: -min(trial.epoch_count for trial in repeats))
    expected_count = min(MIN_COMPLETED_POINTS, len(group_repeats(trials)) // POINTS_PER_COMPLETED_POINT)
    return [trial for repeats in pruned_points[: max(expected_count - completing_count, 0)] for trial in repeats]


def get_retained_trial_numbers(trials: Sequence[Trial], top_count: int = 0) -> set[int]:
    """Return the numbers of the trials that can still become the best or one of the `top_count` finalists."""
    open_keys = {trial.point_key for trial in trials if trial.is_resumable}
    open_trials = [trial for trial in trials if trial.point_key in open_keys]
    ended_trials = [trial for trial in trials if trial.point_key not in open_keys]
    leaders = [*rank_trials(ended_trials)[:1], *select_top_trials(ended_trials, top_count)]
    return {trial.number for trial in (*open_trials, *leaders)}
