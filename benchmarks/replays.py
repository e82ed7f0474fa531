"""Replays recorded curves through graphtune's sampler, pruner, queue and promotion, and through two baselines.

A replay sees the curves of one seed. Its pick is good if, on the other seed, it scores within two seed deviations of
the best point's mean. The step past an edge of the grid is not replayed, since it has no curve.
"""

import heapq
import json
import logging
import math
import warnings
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.curves import CURVES_DIRECTORY, TABLE_SPACES
from graphtune.datasets.shards import Shards
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.epochs import EpochResult
from graphtune.models.evaluation.metrics import get_metric_direction
from graphtune.search_spaces.schema import Params, load_space
from graphtune.tuner.parameter_space import build_parameter_space
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.pruner import Pruner
from graphtune.tuner.search.resources import Node, TrialResources
from graphtune.tuner.search.sampler import Sampler
from graphtune.tuner.search.stack_policy import StackPolicy
from graphtune.tuner.search.trial_queue import TrialQueue, should_prune
from graphtune.tuner.store.selection import get_best_trial, select_promoted_trials
from graphtune.tuner.store.trial_log import PointKey, Trial, TrialLog

REPLAY_COUNT = 20  # per table and row; they alternate between the two recorded seeds
WORKER_COUNTS = (2, 8, 64)
BASELINE_WORKER_COUNT = 2
STOCK_TRIAL_COUNT = 70  # the stock sampler repeats points, so it gets twice the size of the grid
DEVIATION_POINT_COUNT = 7  # the seed deviation is pooled over this many best points


class RecordedCurves:
    def __init__(self, directory: Path, table: str) -> None:
        self.curves = []  # by seed, then by lr and beta
        for seed in (0, 1):
            header, *records = map(json.loads, (directory / f"{table}-{seed}.jsonl").read_text().splitlines())
            self.curves.append({(record["lr"], record["beta"]): record["curve"] for record in records})
        space = load_space(TABLE_SPACES[table], pretrained=bool(header["settings"].get("pretrained")))
        self.metric, self.preset, self.entry = header["metric"], space.presets["quick"], space.datasets[table]
        overrides = header["settings"] | {"variant": "cgib"}
        self.space = build_parameter_space(CgibConfig, space.grid, self.preset, self.entry, "quick", overrides, 1)
        scores = {key: [self._get_best_score(curves[key]) for curves in self.curves] for key in self.curves[0]}
        best_scores = sorted(scores.values(), key=fmean, reverse=True)[:DEVIATION_POINT_COUNT]
        self.seed_deviation = math.sqrt(fmean((first - second) ** 2 / 2 for first, second in best_scores))
        self.score_threshold = fmean(best_scores[0]) - 2 * self.seed_deviation

    def get_next_result(self, trial: Trial, seed: int) -> EpochResult:
        curve, epoch = self.curves[seed][trial.params["lr"], trial.params["beta"]], trial.epoch_count + 1
        if curve[epoch - 1] is None:
            return EpochResult(epoch, 1, 0, {}, {}, "diverged")
        end_reason = "last epoch" if epoch == len(curve) else None
        return EpochResult(epoch, 1, 0, {}, {self.metric: curve[epoch - 1]}, end_reason)

    def is_good_pick(self, params: Params, seed: int) -> bool:
        """Judge `params`, which were picked on the curves of `seed`."""
        return self._get_best_score(self.curves[1 - seed][params["lr"], params["beta"]]) >= self.score_threshold

    def _get_best_score(self, curve: Sequence[float | None]) -> float:
        direction = get_metric_direction(self.metric)
        return max((direction * score for score in curve if score is not None), default=-math.inf)


@dataclass
class Replay:
    recording: RecordedCurves
    seed: int  # of the sampler
    epoch_count: int = 0  # trained so far, including those that a promoted trial repeats
    # The `epoch_count` whenever a trial ended, and whether the pick was good then.
    history: list[tuple[int, bool]] = field(default_factory=lambda: [(0, False)])

    def run_queue(self, queue: TrialQueue, worker_count: int, stack_size: int = 1) -> None:
        """Train the trials of `queue`. An epoch of a stack takes one unit of time for each of its trials."""
        running: list[tuple[int, int, list[Trial]]] = []  # the time of a stack's next report, its ID, and its trials
        now, curve_seed = 0, self.seed % 2
        while queue.remaining_count:
            while len(running) < worker_count and queue.pending_count:
                stack = queue.start_trials(stack_size)
                heapq.heappush(running, (now + len(stack), stack[0].number, stack))
            now, stack_id, stack = heapq.heappop(running)
            queue.record_epochs([(trial, self.recording.get_next_result(trial, curve_seed)) for trial in stack], "")
            self.epoch_count += len(stack)
            if continuing := [trial for trial in stack if not trial.status]:
                heapq.heappush(running, (now + len(continuing), stack_id, continuing))
            if len(continuing) < len(stack) and (pick := get_best_trial(queue.trial_log.trials)):
                self.history.append((self.epoch_count, self.recording.is_good_pick(pick.params, curve_seed)))

    def has_good_pick(self, epoch_count: float = math.inf) -> bool:
        return self.history[bisect_right(self.history, (epoch_count, True)) - 1][1]


def replay_graphtune(recording: RecordedCurves, seed: int, worker_count: int, has_first_guess: bool) -> Replay:
    """Replay the default search on CPUs. The first guess is the preset's `start` and the paper's picks."""
    space, preset = recording.space, recording.preset
    trial_count = min(preset.get_trial_count(worker_count) or len(space.grid_params), len(space.grid_params))
    initial_params = space.build_initial_params(recording.entry.picks, preset.start) if has_first_guess else []
    pruner = None
    if should_prune(trial_count, worker_count):
        exempt_params = initial_params[0] if has_first_guess else None
        pruner = Pruner(recording.metric, space.max_epochs, preset.grace, preset.factor, exempt_params)
    policy = StackPolicy.from_nodes("cgib", [Node(worker_count, 0)], TrialResources(1, 0), SearchOptions("ddi"))
    max_size = policy.get_max_size(space.build_config(space.grid_params[0]), cast(Shards, None))  # read for a GPU only
    stack_size = policy.get_search_size(max_size, trial_count, 1, has_whole_gpu=False)
    replay, trial_log = Replay(recording, seed), TrialLog(None, recording.metric)
    sampler = Sampler(space, initial_params, seed)
    replay.run_queue(TrialQueue(trial_log, sampler.propose_params, trial_count, pruner), worker_count, stack_size)
    promoted_trials = [trial_log.restart_trial(trial) for trial in select_promoted_trials(trial_log.trials)]
    replay.run_queue(TrialQueue(trial_log, None, len(promoted_trials), trials=promoted_trials), worker_count)
    return replay


def replay_random_search(recording: RecordedCurves, seed: int) -> Replay:
    points, replay = recording.space.grid_params, Replay(recording, seed)
    order = np.random.default_rng(seed).permutation(len(points))
    queue = TrialQueue(TrialLog(None, recording.metric), lambda trials, _: points[order[len(trials)]], len(points))
    replay.run_queue(queue, BASELINE_WORKER_COUNT)
    return replay


class StockSearch:
    """Tune's `OptunaSearch` over `tune.choice` and `ASHAScheduler` with their defaults, as a sampler and a pruner."""

    def __init__(self, recording: RecordedCurves, seed: int) -> None:
        mode = "max" if get_metric_direction(recording.metric) > 0 else "min"
        choices = {name: tune.choice(values) for name, values in recording.space.searched_distributions.items()}
        self.searcher: Any = OptunaSearch(choices, metric=recording.metric, mode=mode, seed=seed)
        self.scheduler: Any = ASHAScheduler(metric=recording.metric, mode=mode, max_t=recording.space.max_epochs)
        self.pruned_keys: set[PointKey] = set()

    def propose_params(self, trials: Sequence[Trial], stack_params: Params | None) -> Params:
        """The `trial` param keeps a repeated point from counting as a repeat of the earlier trial."""
        self.scheduler.on_trial_add(None, SimpleNamespace(trial_id=len(trials)))
        return {**self.searcher.suggest(str(len(trials))), "trial": len(trials)}

    def replay_trials(self, trials: Sequence[Trial]) -> None:
        assert not trials

    def record_results(self, results: Sequence[tuple[Trial, EpochResult]]) -> None:
        [(trial, result)] = results
        report = {"training_iteration": result.epoch, **result.val}
        if not result.val:
            self.searcher.on_trial_complete(str(trial.number), error=True)
        elif self.scheduler.on_trial_result(None, SimpleNamespace(trial_id=trial.number), report) == ASHAScheduler.STOP:
            self.searcher.on_trial_complete(str(trial.number), report)
            self.pruned_keys.add(trial.point_key)


def replay_stock_search(recording: RecordedCurves, seed: int) -> Replay:
    stock, replay = StockSearch(recording, seed), Replay(recording, seed)
    queue = TrialQueue(TrialLog(None, recording.metric), stock.propose_params, STOCK_TRIAL_COUNT, cast(Pruner, stock))
    replay.run_queue(queue, BASELINE_WORKER_COUNT)
    return replay


def compute_good_fraction(replays: Sequence[Replay], epoch_count: float = math.inf) -> float:
    return fmean(replay.has_good_pick(epoch_count) for replay in replays)


def find_required_epochs(replays: Sequence[Replay], good_fraction: float) -> float:
    """Return the fewest epochs after which `good_fraction` of `replays` have a good pick, or infinity."""
    epoch_counts = sorted({epoch_count for replay in replays for epoch_count, _ in replay.history[1:]})
    return next((count for count in epoch_counts if compute_good_fraction(replays, count) >= good_fraction), math.inf)


def measure_table(recording: RecordedCurves) -> dict[str, str]:
    """Return the cells of one table's column, by row label."""
    seeds = range(REPLAY_COUNT)
    good_count = sum(recording.is_good_pick(params, seed) for params in recording.space.grid_params for seed in (0, 1))
    cells = {
        "Seed deviation": f"{recording.seed_deviation:.2g} {recording.metric}",
        "Good picks, choosing one point blindly": f"{good_count / (2 * len(recording.space.grid_params)):.0%}",
    }
    baselines = {
        "random search": [replay_random_search(recording, seed) for seed in seeds],
        "stock OptunaSearch with ASHA": [replay_stock_search(recording, seed) for seed in seeds],
    }
    for has_first_guess, suffix in ((True, ""), (False, ", no first guess")):
        searches = {
            count: [replay_graphtune(recording, seed, count, has_first_guess) for seed in seeds]
            for count in WORKER_COUNTS
        }
        for count, replays in searches.items():
            cells[f"Good picks, {count} workers{suffix}"] = f"{compute_good_fraction(replays):.0%}"
        replays = searches[BASELINE_WORKER_COUNT]
        good_fraction = compute_good_fraction(replays)
        baseline_epochs = {name: find_required_epochs(baseline, good_fraction) for name, baseline in baselines.items()}
        for name, epochs in baseline_epochs.items():
            cells[f"Epochs to as many good picks{suffix}: {name}"] = f"{epochs:.0f}" if epochs < math.inf else "never"
        fewest_epochs = min(baseline_epochs.values())
        for label, epochs in (
            (f"Epochs to as many good picks{suffix}: graphtune", find_required_epochs(replays, good_fraction)),
            (f"Epochs of graphtune's whole search{suffix}", fmean(replay.epoch_count for replay in replays)),
        ):
            cells[label] = f"{epochs:.0f}" + (f" ({epochs / fewest_epochs:.2f}×)" if fewest_epochs < math.inf else "")
    return cells


def generate_tables(directory: Path = CURVES_DIRECTORY) -> Iterator[str]:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    tables = [table for table in TABLE_SPACES if (directory / f"{table}-0.jsonl").exists()]
    columns = {table: measure_table(RecordedCurves(directory, table)) for table in tables}
    yield f"{REPLAY_COUNT} replays a cell. Epochs are on {BASELINE_WORKER_COUNT} workers, × the better baseline.\n"
    yield f"| | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|"
    for label in next(iter(columns.values())):
        yield f"| {label} | {' | '.join(cells[label] for cells in columns.values())} |"
