"""The content of `evaluation.json`, and what `graphtune evaluate` prints of it."""

from collections.abc import Iterator
from statistics import fmean, stdev
from typing import Any

from graphtune.models.family import get_family
from graphtune.tuner.store.documents import RunManifest
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.trial_log import Trial


def summarize_evaluation(
    manifest: RunManifest, trial: Trial, protocol: str, scored_runs: list[dict[str, Any]]
) -> dict[str, Any]:
    """`scored_runs` holds the `repeat`, the `fold` and the `test` scores of each training with `trial`'s settings."""
    config = manifest.parameter_space.build_config(trial.params)
    published = get_family(manifest.family).get_published_result(config, manifest.data)
    differences = published.differences
    if manifest.preset != "paper":
        differences.append(f"the preset is {manifest.preset}, not the paper's network")
    if manifest.overrides:
        differences.append(f"the search was given {' '.join(manifest.overrides)}")
    if manifest.finals or manifest.blend:
        differences.append("each score is of a single network, whereas the saved model may be a blend")
    if manifest.data.folds:
        differences.append("± is over folds here and over repeats in the paper; the settings were tuned on one fold")
    columns: dict[str, list[float]] = {}
    for scored_run in scored_runs:
        for name, score in scored_run["test"].items():  # a fold may have no row of a rare target
            columns.setdefault(name, []).append(score)
    return {
        "trial": trial.number,
        "protocol": protocol,
        "runs": scored_runs,
        "test": {
            name: {"mean": fmean(values), "deviation": stdev(values) if len(values) > 1 else None}
            for name, values in columns.items()
        },
        "published": published.scores,
        "differences": differences,
    }


def generate_evaluation_fields(run: Run, result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the terminal's lines for the `result` of `summarize_evaluation`, as labels and texts."""
    for name, statistics in result["test"].items():
        deviation = "" if statistics["deviation"] is None else f" ± {statistics['deviation']:.2g}"
        published_text = f"   published {result['published'][name]:.4g}" if name in result["published"] else ""
        yield "Test", f"{name} {statistics['mean']:.4g}{deviation}{published_text}"
    yield from (("Differs", text) for text in result["differences"])
    yield "Files", f"{run.path}: evaluation.json, report.html"
