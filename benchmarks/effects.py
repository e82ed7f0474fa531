"""`python -m benchmarks.effects [FIRST_SEED]` prints the table of docs/effects.md.

Searches of the `ddi` grid run through the real sampler, pruner and queue, on synthetic RMSE curves.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from graphtune.models.epochs import EpochResult
from graphtune.models.family import get_family
from graphtune.search_spaces.schema import Params, load_space
from graphtune.tuner.parameter_space import build_parameter_space
from graphtune.tuner.search.effects import compare_with_winner, compute_effects
from graphtune.tuner.search.pruner import Pruner
from graphtune.tuner.search.sampler import Sampler
from graphtune.tuner.search.trial_queue import TrialQueue
from graphtune.tuner.store.trial_log import Trial, TrialLog

SEARCH_COUNT, FIRST_SEED = 100, 1000
METRIC, EPOCHS, WORKER_COUNT = "rmse", 20, 2
SEED_DEVIATION = 0.01  # of the final score at the best learning rate
LR_PENALTIES = {5e-3: 0, 1e-3: 8, 5e-4: 15, 1e-4: 25, 5e-5: 30}  # in seed deviations
MAX_NOISE_RATIO = 4  # at the worst learning rate
SHARED_VARIANCE_FRACTION = 0.25  # of the seed noise, common to all trials with that seed

SEARCH_SPACE = load_space("ddi")
PRESET, DATASET = SEARCH_SPACE.presets["quick"], next(iter(SEARCH_SPACE.datasets.values()))
GRID = build_parameter_space(
    get_family("cgib").config_class, SEARCH_SPACE.grid, PRESET, DATASET, "quick", {"epochs": EPOCHS}, 1
)

# Each planted effect is a penalty in seed deviations.
PLANTED_EFFECTS: dict[str, tuple[str | None, Callable[[Params], float]]] = {
    "none": (None, lambda params: 0),
    "`cgib_cont` is worse": ("variant", lambda params: 2 * (params["variant"] == "cgib_cont")),
    "The three largest `beta` are worse": ("beta", lambda params: 2 * (float(params["beta"]) >= 1e-3)),
    "The four smallest `beta` are worse": ("beta", lambda params: 2 * (float(params["beta"]) < 1e-3)),
    "Only `beta=0.1` is worse": ("beta", lambda params: 2 * (params["beta"] == 0.1)),
}


@dataclass(frozen=True)
class Scenario:
    planted_effect: str
    point_count: int
    repeat_count: int


SCENARIOS = [
    Scenario("none", 24, 1),
    Scenario("none", 140, 1),
    *(Scenario(name, 24, 3) for name in PLANTED_EFFECTS if name != "none"),
    Scenario("Only `beta=0.1` is worse", 140, 3),
]


def simulate_search(scenario: Scenario, seed: int) -> list[Trial]:
    """The whole grid trains as one stack, as on a GPU. Otherwise each worker trains one point at a time."""
    rng = np.random.default_rng([seed, SCENARIOS.index(scenario)])
    shared_noise, curves = rng.normal(size=scenario.repeat_count), {}

    def get_next_result(trial: Trial) -> EpochResult:
        if trial.number not in curves:
            penalty = PLANTED_EFFECTS[scenario.planted_effect][1](trial.params)
            curves[trial.number] = _generate_curve(trial.params, penalty, shared_noise[trial.repeat], rng)
        epoch = trial.epoch_count + 1
        scores = {METRIC: curves[trial.number][epoch - 1]}
        return EpochResult(epoch, 1, 0, {}, scores, "last epoch" if epoch == EPOCHS else None)

    is_whole_grid = scenario.point_count == GRID.size
    initial_params = GRID.build_initial_params(DATASET.picks, PRESET.start)
    sampler = Sampler(GRID, GRID.grid_params if is_whole_grid else initial_params, seed)
    pruner = Pruner(METRIC, EPOCHS, PRESET.grace, PRESET.factor, initial_params[0], scenario.repeat_count)
    trial_log = TrialLog(None, METRIC)
    queue = TrialQueue(trial_log, sampler.propose_params, scenario.point_count, pruner, None, scenario.repeat_count)
    stacks: deque[list[Trial]] = deque()
    while queue.remaining_count:
        while queue.pending_count and len(stacks) < WORKER_COUNT:
            stacks.append(queue.start_trials(queue.limit if is_whole_grid else scenario.repeat_count))
        stack = stacks.popleft()
        queue.record_epochs([(trial, get_next_result(trial)) for trial in stack], "")
        if running_trials := [trial for trial in stack if not trial.status]:
            stacks.append(running_trials)
    return trial_log.trials


def _generate_curve(params: Params, penalty: float, shared_noise: float, rng: np.random.Generator) -> list[float]:
    """A trial's noise is a persistent offset plus a part that is new each epoch, with a total variance of 1."""
    lr_penalty = LR_PENALTIES[float(params["lr"])]
    offset = np.sqrt([SHARED_VARIANCE_FRACTION, 0.9 - SHARED_VARIANCE_FRACTION]) @ [shared_noise, rng.normal()]
    noise = offset + np.sqrt(0.1) * rng.normal(size=EPOCHS)
    noise *= 1 + (MAX_NOISE_RATIO - 1) * lr_penalty / max(LR_PENALTIES.values())
    remaining_fraction = np.exp(-4 * np.arange(1, EPOCHS + 1) / EPOCHS)
    deviations = 100 * remaining_fraction + lr_penalty * (1 + remaining_fraction) + penalty + noise
    return list((1 + SEED_DEVIATION * deviations).tolist())


def summarize_searches(scenario: Scenario, searches: list[list[Trial]]) -> str:
    planted_name, get_penalty = PLANTED_EFFECTS[scenario.planted_effect]
    false_positives, detections, lr_detections, coverage, false_winners = [], [], [], [], []
    for trials in searches:
        effects = compute_effects(trials, GRID, METRIC)
        lr_detections.append(effects["lr"].significant)
        for name in ("variant", "beta", "tau"):
            (detections if name == planted_name else false_positives).append(effects[name].significant)
            if estimates := [estimate for estimate in effects[name].values if estimate.difference is not None]:
                penalties = [get_penalty({name: one.value}) if name == planted_name else 0 for one in estimates]
                best_penalty = penalties[[estimate.difference for estimate in estimates].index(0)]
                coverage.append(
                    all(
                        estimate.lower <= SEED_DEVIATION * (penalty - best_penalty) <= estimate.upper
                        for estimate, penalty in zip(estimates, penalties, strict=True)
                    )
                )
        # In every scenario many points share the best expected score.
        false_winners.append(bool(compare_with_winner(trials, GRID, METRIC, effects).is_clear))
    rates = (false_positives, detections, lr_detections, coverage, false_winners)
    cells = " | ".join(f"{fmean(outcomes):.0%}" if outcomes else "" for outcomes in rates)
    return f"| {scenario.planted_effect} | {scenario.point_count} | {scenario.repeat_count} | {cells} |"


def generate_table(first_seed: int = FIRST_SEED) -> Iterator[str]:
    yield (
        "| Planted effect | Points | Repeats | False positives | Planted effect found | `lr` found | Coverage "
        f"| Winner called clear |\n{'|---' * 8}|"
    )
    for scenario in SCENARIOS:
        seeds = range(first_seed, first_seed + SEARCH_COUNT)
        yield summarize_searches(scenario, [simulate_search(scenario, seed) for seed in seeds])


if __name__ == "__main__":
    for line in generate_table(*map(int, sys.argv[1:])):
        print(line, flush=True)
