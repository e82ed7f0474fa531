"""`python -m benchmarks.accuracy.one_measurement RUN... [--out-of-fold]`: what one measurement of a new solute gains.

Each RUN is a finished search with `--split cold`. A draw measures one random test row of every new solute, and scores
the solutes' rows in other known solvents. Errors are pooled over the draws.
"""

import numpy as np

from benchmarks.accuracy.held_out_rows import HeldOutRows, load_held_out_rows, parse_arguments

DRAW_COUNT = 100


def evaluate_draws(held_out: HeldOutRows, draw_count: int = DRAW_COUNT) -> dict[str, float]:
    rng, rows, draws = np.random.default_rng(0), np.flatnonzero(held_out.has_new_first), []
    solute, system = held_out.design.keys[:, 0], held_out.design.system
    for _ in range(draw_count):
        shuffled = rng.permutation(rows)
        measured = shuffled[np.unique(solute[shuffled], return_index=True)[1]]
        scored = rows[~np.isin(system[rows], system[measured])]
        blends = held_out.predict_rows(scored), held_out.predict_rows(scored, held_out.measure_rows(measured))
        draws.append([(np.abs(output - held_out.target[scored]), margin) for output, margin in blends])
    errors, margins = np.concatenate(draws, axis=-1).swapaxes(0, 1)  # each [before and after, rows]
    results = {"solutes": float(len(np.unique(solute[scored])))}
    for name, error, margin in zip(("before", "after"), errors, margins, strict=True):
        results[f"rmse_{name}"] = np.sqrt(np.square(error).mean())
        results[f"coverage_{name}"] = np.mean(error <= margin)
        results[f"margin_{name}"] = margin.mean()
    return results


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    print("| Run | Solutes | RMSE before | After | Change | Coverage before | After | Mean half-width before | After |")
    print("|---" * 9 + "|")
    for run_directory in arguments.runs:
        scores = evaluate_draws(load_held_out_rows(run_directory, arguments.out_of_fold))
        print(
            "| {name} | {solutes:.0f} | {rmse_before:.3f} | {rmse_after:.3f} | {change:+.0%} | {coverage_before:.1%} "
            "| {coverage_after:.1%} | {margin_before:.2f} | {margin_after:.2f} |".format(
                name=run_directory.name, change=scores["rmse_after"] / scores["rmse_before"] - 1, **scores
            ),
            flush=True,
        )
