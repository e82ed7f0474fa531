"""`python -m benchmarks.accuracy.blend_noise RUN...`: is a learner's lead over the blend noise, or due to the weights?

Each RUN is a finished search with one numeric target. The weights are fitted again without the fold that they are
scored on. A fault of the weights would show in all rows together, and noise only in samples of the test set's size.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from graphtune.models.pairs.fitting import fit_least_squares

SAMPLE_COUNT = 1000


def compute_squared_errors(rows: pd.DataFrame, learners: list[str]) -> pd.DataFrame:
    """Return each row's squared error for the `learners`, and for a blend that was fitted on the other folds."""
    blend = rows[learners].mean(axis=1)
    for (fold, novelty), scored in rows.groupby(["fold", "novelty"]):
        if len(fitted := rows[(rows.fold != fold) & (rows.novelty == novelty)]):
            blend[scored.index] = scored[learners] @ fit_least_squares(
                fitted[learners].T.to_numpy(), fitted.target.to_numpy()
            )
    return rows[learners].assign(blend=blend).sub(rows.target, axis=0) ** 2


def describe_run(run: Path) -> str:
    learners = list(json.loads((run / "summary.json").read_text())["learners"])
    test_row_count = json.loads((run / "run.json").read_text())["data"]["counts"]["test"]
    rows = pd.read_parquet(run / "out_of_fold.parquet")
    errors, rng = compute_squared_errors(rows, learners), np.random.default_rng(0)
    rmse = np.sqrt(errors.mean())
    pair_sums = errors.groupby([rows["first"], rows["second"]]).sum().to_numpy()
    pair_count = round(test_row_count * len(pair_sums) / len(rows.drop_duplicates("row")))
    totals = np.array([rng.choice(pair_sums, pair_count).sum(0) for _ in range(SAMPLE_COUNT)])
    loss_fraction = np.mean(totals[:, -1] > totals[:, :-1].min(1))
    return f"| {run.name} | {rmse['blend']:.3f} | {rmse[learners].min():.3f} | {loss_fraction:.0%} |"


if __name__ == "__main__":
    print("| Run | Blend's RMSE | Best learner's | Test-sized samples in which a learner leads |\n|---|---|---|---|")
    for argument in sys.argv[1:]:
        print(describe_run(Path(argument)))
