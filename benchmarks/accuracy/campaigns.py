"""`python -m benchmarks.accuracy.campaigns RUN... [--out-of-fold]`: measurements to find half of the top 5% of pairs.

Each RUN is a finished search with `--split cold`. A seed samples the candidates from its test pairs that have a new
solute, each at its conditions nearest to the median. Batches are chosen as `screen` chooses them, with the earlier
ones as `--measured`. Random choice is given as its exact expectation.
"""

import math
from collections.abc import Callable

import numpy as np

from benchmarks.accuracy.held_out_rows import HeldOutRows, load_held_out_rows, parse_arguments
from graphtune.datasets.graphs.packed import IntArray
from graphtune.models.pairs.measured.suggestion import CandidatePool, build_candidates

SEED_COUNT, BATCH_SIZE = 10, 10
CANDIDATE_FRACTION, MAX_CANDIDATES = 0.8, 2000
TOP_FRACTION = 0.05

type Strategy = Callable[[HeldOutRows, IntArray, IntArray, bool], IntArray]  # candidates, measured rows and `lowest`


def choose_uncorrected_top(held_out: HeldOutRows, rows: IntArray, measured: IntArray, lowest: bool) -> IntArray:
    return choose_top(held_out, rows, measured[:0], lowest)


def choose_top(held_out: HeldOutRows, rows: IntArray, measured: IntArray, lowest: bool) -> IntArray:
    output = held_out.predict_rows(rows, held_out.measure_rows(measured) if len(measured) else None).output
    return rows[np.argsort(output if lowest else -output, kind="stable")[:BATCH_SIZE]]


def choose_suggested(held_out: HeldOutRows, rows: IntArray, measured: IntArray, lowest: bool) -> IntArray:
    correction, pool = held_out.measure_rows(measured) if len(measured) else None, CandidatePool[int](lowest)
    output, design = held_out.predict_rows(rows, correction).output, held_out.design.select_rows(rows)
    for candidate, row in zip(build_candidates(output, design, correction, is_binary=False), rows, strict=True):
        pool.add_candidate(candidate, row)
    return np.array(pool.select_items(BATCH_SIZE))


STRATEGIES: dict[str, Strategy] = {
    "`--top`": choose_uncorrected_top,
    "`--top --measured`": choose_top,
    "`--suggest --measured`": choose_suggested,
}


def sample_candidates(held_out: HeldOutRows, seed: int) -> IntArray:
    rng, folds = np.random.default_rng(seed), np.unique(held_out.fold)
    rows = rng.permutation(np.flatnonzero(held_out.has_new_first & (held_out.fold == folds[seed % len(folds)])))
    distances = np.abs(held_out.conditions[rows] - np.nanmedian(held_out.conditions, axis=0)).sum(1)
    rows = rows[np.argsort(distances, kind="stable")]
    rows = rng.permutation(rows[np.unique(held_out.design.system[rows], return_index=True)[1]])
    return rows[: min(round(CANDIDATE_FRACTION * len(rows)), MAX_CANDIDATES)]


def run_campaigns(held_out: HeldOutRows, seed: int, lowest: bool) -> list[float]:
    """Return the number of candidates, and the measurements that random choice and each of `STRATEGIES` need."""
    rows = sample_candidates(held_out, seed)
    order = np.argsort(held_out.target[rows] * (1 if lowest else -1), kind="stable")
    top_rows = rows[order[: math.ceil(TOP_FRACTION * len(rows))]]
    required_count = math.ceil(len(top_rows) / 2)
    results = [len(rows), required_count * (len(rows) + 1) / (len(top_rows) + 1)]
    for choose_batch in STRATEGIES.values():
        measured = rows[:0]
        while np.isin(measured, top_rows).sum() < required_count:
            measured = np.r_[measured, choose_batch(held_out, rows[~np.isin(rows, measured)], measured, lowest)]
        results.append(np.flatnonzero(np.isin(measured, top_rows))[required_count - 1] + 1)
    return results


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    print(f"| Run | Goal | Candidates | Random | {' | '.join(STRATEGIES)} | Against random |\n" + "|---" * 8 + "|")
    for run_directory in arguments.runs:
        held_out_rows = load_held_out_rows(run_directory, arguments.out_of_fold)
        for goal in ("highest", "lowest"):
            counts = np.array([run_campaigns(held_out_rows, seed, goal == "lowest") for seed in range(SEED_COUNT)])
            means, errors = counts.mean(0), counts.std(0, ddof=1) / math.sqrt(SEED_COUNT)
            cells = " | ".join(f"{mean:.1f} ± {error:.1f}" for mean, error in zip(means[2:], errors[2:], strict=True))
            ratio = means[-1] / means[1]
            print(
                f"| {run_directory.name} | {goal} | {means[0]:.0f} | {means[1]:.0f} | {cells} | {ratio:.2f} |",
                flush=True,
            )
