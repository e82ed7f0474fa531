"""Tune's ASHA, fed from the trial log so that its rungs can be rebuilt after a restart."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from graphtune.models.epochs import EpochResult
from graphtune.search_spaces.schema import Params
from graphtune.tuner.store.trial_log import PointKey, Trial


class Pruner:
    """Judges a point once all its `repeat_count` trials have reached an epoch, by the mean of their best scores."""

    def __init__(
        self,
        metric: str,
        epochs: int,
        grace: float,
        factor: float,
        exempt_params: Params | None = None,
        repeat_count: int = 1,
    ) -> None:
        """A trial with `exempt_params` is never pruned: it converges well even if it trails at an early rung."""
        self.metric, self.factor, self.repeat_count = metric, factor, repeat_count
        self.exempt_key = tuple(exempt_params.items()) if exempt_params is not None else None
        self.pruned_keys: set[PointKey] = set()
        self._asha: Any = ASHAScheduler(
            time_attr="epoch",
            metric="best",
            mode="max",
            max_t=epochs,
            grace_period=max(1, round(grace * epochs)),
            reduction_factor=factor,
            stop_last_trials=False,
        )
        self._best_scores: dict[int, float] = {}  # by trial number
        self._epoch_scores: dict[tuple[PointKey, int], list[float]] = defaultdict(list)  # of a point's repeats
        self._added_keys: set[PointKey] = set()

    def replay_trials(self, trials: Iterable[Trial]) -> None:
        """Rebuild the rungs from the curves of `trials`. The results of a stack have equal timestamps."""
        reports = [
            (timestamp, trial, result)
            for trial in trials
            for timestamp, result in zip(trial.timestamps, trial.curve, strict=True)
        ]
        reports.sort(key=lambda report: report[0])
        for _, simultaneous in groupby(reports, key=lambda report: report[0]):
            self.record_results([(trial, result) for _, trial, result in simultaneous])

    def record_results(self, results: Sequence[tuple[Trial, EpochResult]]) -> None:
        """Report `results` that arrived together to ASHA, and add the points that it stops to `pruned_keys`."""
        reports = {}
        for trial, result in results:
            if result.val:
                best_score = max(self._best_scores.get(trial.number, -math.inf), result.get_signed_score(self.metric))
                self._best_scores[trial.number] = best_score
                (scores := self._epoch_scores[trial.point_key, result.epoch]).append(best_score)
                if len(scores) == self.repeat_count:
                    reports[trial.point_key] = {"epoch": result.epoch, "best": fmean(scores)}
                    del self._epoch_scores[trial.point_key, result.epoch]
        for key in reports.keys() - self._added_keys:
            self._added_keys.add(key)
            self._asha.on_trial_add(None, SimpleNamespace(trial_id=key))
        for key in self._order_reports(reports):
            decision = self._asha.on_trial_result(None, SimpleNamespace(trial_id=key), reports[key])
            if decision == self._asha.STOP and key != self.exempt_key:
                self.pruned_keys.add(key)

    def _order_reports(self, reports: Mapping[PointKey, Mapping[str, float]]) -> list[PointKey]:
        """ASHA compares a report with earlier ones only, so the order of a stack's reports decides.

        Going outward from the rank at which the stack should be cut stops exactly the points below that rank.
        """
        ranked = sorted(reports, key=lambda key: -reports[key]["best"])
        last_kept_rank = math.ceil(len(ranked) / self.factor) - 1
        distances = {
            key: rank - last_kept_rank if rank > last_kept_rank else (last_kept_rank - rank) * (self.factor - 1)
            for rank, key in enumerate(ranked)
        }
        return sorted(ranked, key=distances.__getitem__)
