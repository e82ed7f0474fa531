"""`report.html`: one file that needs no network."""

import base64
import shlex
from importlib.resources import files

import jinja2
import pyarrow.compute as pc
from pydantic import BaseModel, ValidationError

from graphtune.datasets.shards import Shards
from graphtune.errors import InputError
from graphtune.models.evaluation.comparison import summarize_comparison
from graphtune.models.evaluation.metrics import format_metric_name
from graphtune.models.family import EvaluationResult, ScoresByNovelty
from graphtune.storage import write_bytes
from graphtune.tuner.formatting import format_count, format_duration, format_params
from graphtune.tuner.reporting.findings import Findings, format_difference, format_level
from graphtune.tuner.reporting.results import (
    describe_bounds,
    format_mean_score,
    generate_search_notes,
    list_main_metrics,
)
from graphtune.tuner.reporting.tensorboard_log import write_tensorboard_files
from graphtune.tuner.search.plan import build_data_fields
from graphtune.tuner.store.documents import RunResult
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.selection import rank_points
from graphtune.tuner.store.trial_log import TrialLog

TABLE_ROWS = 20
MIN_COVERAGE_ROWS = 50  # by which to judge the intervals
EXPECTED_COVERAGE_RANGE = (0.85, 0.95)


class _TestStatistics(BaseModel):
    mean: float | None  # None if the metric is undefined on a fold
    deviation: float | None


class _Evaluation(BaseModel):
    """The part of `evaluation.json` that the report shows."""

    trial: int
    protocol: str
    test: dict[str, _TestStatistics]
    published: dict[str, float]
    differences: list[str]


def write_report(
    run: Run, trial_log: TrialLog, shards: Shards, finished: bool | None = None, findings: Findings | None = None
) -> None:
    """`finished` is whether the search ran to its end. By default it is read from `summary.json`.

    `findings` are computed unless they are given.
    """
    from graphtune.tuner.reporting import charts, optuna_study

    if finished is None:
        finished = run.is_complete()
    manifest, result, metric = run.read_manifest(), run.read_result(), trial_log.metric
    best, ranked_points = run.get_selected_trial(trial_log), rank_points(trial_log.trials)
    findings = findings or Findings.from_search(manifest, trial_log, result)
    mean_trials = [charts.average_repeats(repeats, metric) for repeats in ranked_points]
    best_mean_trial = next(trial for trial in mean_trials if trial.params == best.params)
    optuna_study.export_study(run.path / "optuna.log", manifest.space, manifest.parameter_space, trial_log)
    dropped_rows = shards.tables["audit"]
    if len(dropped_rows):
        dropped_rows = dropped_rows.filter(pc.equal(dropped_rows["action"], "left out")).drop_columns("action")
    epoch_count = sum(trial.epoch_count for trial in trial_log.trials)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "image": _to_data_url,
        "structure": charts.draw_molecule,
        "score": lambda value: f"{value:.4g}",
        "count": lambda value: f"{value:,}",
        "describe": format_params,
        "title_of": format_metric_name,
        "level": format_level,
        "difference": format_difference,
        "mean_score": format_mean_score,
    }
    environment.globals |= {
        "plot_effect": charts.plot_effect,
    }
    page = environment.from_string((files("graphtune.tuner.reporting") / "report.html.jinja").read_text()).render(
        manifest=manifest,
        finished=finished,
        assessment=result,
        metric=metric,
        metrics=[name for name in list_main_metrics(result, metric) if name != "mse" or name == metric],
        score_groups=_collect_score_groups(result),
        bounds_summary=describe_bounds(result, format_metric_name(metric)),
        transform=manifest.data.spec.get("transform"),
        verdict=summarize_comparison(result, metric),
        has_coverage=any("coverage" in scores for scores in result.by_novelty.values()),
        coverage_summary=describe_interval_coverage(result),
        plots=[(charts.render_plot(plot), plot.caption) for plot in (result.plot, *result.plots)],
        data_fields=build_data_fields(manifest.data, None),
        audit=dropped_rows.slice(0, TABLE_ROWS).to_pylist(),
        dropped_row_count=len(dropped_rows),
        best=best,
        ranked_points=ranked_points[:TABLE_ROWS],
        points={trial.number: trial.params for trial in trial_log.trials},
        search_notes=list(generate_search_notes(manifest, trial_log, result, findings, finished)),
        spent=(
            format_count(len(trial_log.trials), "trial"),
            format_count(epoch_count, "epoch"),
            format_duration(trial_log.get_elapsed_seconds()),
        ),
        progress=charts.plot_optimization_history(mean_trials, metric),
        curves=charts.plot_learning_curves(mean_trials, best_mean_trial, metric),
        heat_map=charts.plot_heat_map(trial_log.trials, manifest.parameter_space, findings),
        findings=findings,
        evaluation=_read_evaluation(run),
        command=shlex.join(["graphtune", "search", *manifest.arguments]),
    )
    write_bytes(run.path / "report.html", page.encode())
    write_tensorboard_files(run)


def describe_interval_coverage(result: EvaluationResult) -> str:
    """Describe the coverage of the prediction intervals on the test rows. Return "" if there are no intervals."""
    groups = result.by_novelty | result.by_new_role
    scores_by_group = {name: scores for name, scores in groups.items() if "coverage" in scores}
    coverage_by_group = {
        name: scores["coverage"] for name, scores in scores_by_group.items() if scores["rows"] >= MIN_COVERAGE_ROWS
    }
    if not coverage_by_group:
        return "There are too few test rows to check the 90% intervals." if scores_by_group else ""
    low, high = EXPECTED_COVERAGE_RANGE
    findings = {
        name: "too narrow" if coverage < low else "wider than needed" if coverage > high else "about right"
        for name, coverage in coverage_by_group.items()
    }
    description = "; ".join(
        f"{finding} for {name} rows ({coverage_by_group[name]:.0%} inside)" for name, finding in findings.items()
    )
    return f"On the test rows, the 90% intervals were {description}."


def _collect_score_groups(result: RunResult) -> ScoresByNovelty:
    """Return the scores of each group of test or cross-validation rows, by its label."""
    cv_groups = result.cv | result.cv_by_new_role if result.folds else {}
    return {
        **{f"Test, {name}": scores for name, scores in (result.by_novelty | result.by_new_role).items()},
        **{f"Cross-validation, {name}": scores for name, scores in cv_groups.items()},
    }


def _read_evaluation(run: Run) -> _Evaluation | None:
    """Return None if `evaluation.json` is missing or damaged. `evaluate` writes it again."""
    try:
        return _Evaluation.model_validate(run.read_document("evaluation")) if run.has_document("evaluation") else None
    except (InputError, ValidationError):
        return None


def _to_data_url(svg: str) -> str:
    """As an image, SVG can run no script."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
