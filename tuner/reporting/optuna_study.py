"""The search as an Optuna study, which optuna-dashboard opens."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from graphtune.models.evaluation.metrics import get_metric_direction
from graphtune.search_spaces.schema import Distribution, ParamValue, Range
from graphtune.storage import write_atomically
from graphtune.tuner.parameter_space import ParameterSpace, is_numeric
from graphtune.tuner.process_state import suppress_logging
from graphtune.tuner.reporting.hparams_table import is_log_scale
from graphtune.tuner.store.trial_log import Trial, TrialLog

MIN_TRIALS = 5  # for importances
_TRIAL_STATES = {"completed": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


@suppress_logging("optuna")
def export_study(path: Path, study_name: str, parameter_space: ParameterSpace, trial_log: TrialLog) -> optuna.Study:
    """Write the search to `path` and return it.

    optuna-dashboard computes importances from completed trials only. So if trials were pruned, a second study has them
    all as completed, with their scores at the last epoch that they share.
    """
    metric, trials = trial_log.metric, trial_log.trials
    direction = StudyDirection.MAXIMIZE if get_metric_direction(metric) > 0 else StudyDirection.MINIMIZE
    distributions = _build_distributions(parameter_space, trials)
    study = optuna.create_study(direction=direction)
    study.add_trials(_to_optuna_trial(trial, distributions, metric) for trial in trials)
    trials_by_study = {study_name: study.trials}
    comparable_trials = [
        trial for trial in trials if trial.status in _TRIAL_STATES and trial.best_epoch and not trial.is_resumable
    ]
    if len(comparable_trials) >= MIN_TRIALS and any(trial.status == "pruned" for trial in comparable_trials):
        validated_epochs = [{epoch.epoch for epoch in trial.curve if epoch.val} for trial in comparable_trials]
        if last_epoch := max(set.intersection(*validated_epochs), default=0):
            trials_by_study[f"{study_name} at epoch {last_epoch}"] = [
                _to_optuna_trial(_truncate_trial(trial, last_epoch, metric), distributions, metric)
                for trial in comparable_trials
            ]
    with write_atomically(path) as temporary_path:
        storage = JournalStorage(JournalFileBackend(str(temporary_path), JournalFileOpenLock(str(temporary_path))))
        for name, optuna_trials in trials_by_study.items():
            optuna.create_study(storage=storage, study_name=name, direction=direction).add_trials(optuna_trials)
    return study


def _truncate_trial(trial: Trial, last_epoch: int, metric: str) -> Trial:
    """Return `trial` as if it had completed at `last_epoch`, with that epoch's score."""
    curve = [epoch for epoch in trial.curve if epoch.epoch <= last_epoch]
    score = curve[-1].get_signed_score(metric)
    return replace(trial, curve=curve, best_epoch=curve[-1], score=score, status="completed", reason="")


def _to_optuna_trial(trial: Trial, distributions: dict[str, BaseDistribution], metric: str) -> FrozenTrial:
    state = _TRIAL_STATES.get(trial.status or "pruned", TrialState.FAIL) if trial.best_epoch else TrialState.FAIL
    params = {name: value for name, value in trial.params.items() if name in distributions}
    optuna_trial = optuna.create_trial(
        state=state,
        value=None if state == TrialState.FAIL else get_metric_direction(metric) * trial.score,
        params=params,
        distributions={name: distributions[name] for name in params},
        intermediate_values={epoch.epoch: epoch.val[metric] for epoch in trial.curve if epoch.val},
        user_attrs={"trial": trial.number, "repeat": trial.repeat, "epochs": trial.epoch_count, "reason": trial.reason},
    )
    if trial.curve:
        # The duration is the training time, which excludes the pause before a resume.
        start_time = datetime.fromtimestamp(trial.timestamps[0] - trial.curve[0].seconds)
        optuna_trial.datetime_start = start_time
        optuna_trial.datetime_complete = start_time + timedelta(seconds=trial.seconds)
    return optuna_trial


def _build_distributions(parameter_space: ParameterSpace, trials: Sequence[Trial]) -> dict[str, BaseDistribution]:
    """Return the distributions that have several values, widened to include the values of follow-up trials."""
    distributions = {}
    for name, distribution in parameter_space.distributions.items():
        values = [distribution.low, distribution.high] if isinstance(distribution, Range) else distribution
        values = list(dict.fromkeys([*values, *(trial.params[name] for trial in trials if name in trial.params)]))
        if len(values) > 1:
            distributions[name] = _to_optuna_distribution(distribution, values)
    return distributions


def _to_optuna_distribution(distribution: Distribution, values: Sequence[ParamValue]) -> BaseDistribution:
    if not is_numeric(distribution):
        return CategoricalDistribution(values)
    low, high = min(map(float, values)), max(map(float, values))
    return FloatDistribution(low, high, log=low > 0 and is_log_scale(distribution))
