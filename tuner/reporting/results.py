"""What is printed when a search ends."""

from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

from graphtune.datasets.metrics import ONE_SIDED_PREFIX
from graphtune.models.evaluation.comparison import summarize_comparison
from graphtune.models.family import ScoresByNovelty, get_family
from graphtune.search_spaces.schema import Params, Range
from graphtune.tuner.formatting import format_count, format_duration, format_params
from graphtune.tuner.parameter_space import ParameterSpace, is_numeric
from graphtune.tuner.reporting.findings import Findings
from graphtune.tuner.store.documents import RunManifest, RunResult
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.selection import get_best_trial
from graphtune.tuner.store.trial_log import Trial, TrialLog

SummaryField = tuple[str, str]

# These have lines of their own in the terminal, and tables of their own in the report.
SUPPLEMENTARY_SCORES = ("bounds", "bound_accuracy", "within_spearman", "ranked_molecules")


def list_main_metrics(result: RunResult, metric: str) -> list[str]:
    """Return `metric`, and then the ordinary metrics of `result`."""
    names = [name for name in result.test if name not in SUPPLEMENTARY_SCORES and not name.startswith(ONE_SIDED_PREFIX)]
    return list(dict.fromkeys([metric, *names]))


def describe_bounds(result: RunResult, metric: str) -> str:
    """Describe the test predictions for bounds, and which scores include them. Return "" if the table has none."""
    if "bounds" not in result.test:
        return ""
    count, accuracy = format_count(int(result.test["bounds"]), "bound"), result.test.get("bound_accuracy")
    satisfied = "" if accuracy is None else f", and {accuracy:.0%} of their predictions are on the right side"
    return (
        f"The test rows have {count}{satisfied}. The {metric} counts a bound by how far it is violated. "
        "The other metrics cover the exact values only."
    )


def build_result_fields(
    run: Run, trial_log: TrialLog, result: RunResult, findings: Findings, finished: bool
) -> list[SummaryField]:
    manifest, metric, trial = run.read_manifest(), trial_log.metric, run.get_selected_trial(trial_log)
    assert trial.best_epoch is not None

    def format_scores(scores: dict[str, float]) -> str:
        names = list_main_metrics(result, metric)
        return "  ".join(f"{name} {scores[name]:.4g}" for name in names if name in scores)

    duration = format_duration(trial_log.get_elapsed_seconds())
    searched = f"{manifest.data.title}, {format_count(len(trial_log.trials), 'trial')} in {duration}"
    baselines = {name: baseline for name, baseline in result.baselines.items() if name not in result.learners}
    return [
        ("Result", summarize_comparison(result, metric)),
        ("Searched", searched),
        ("Best", f"trial {trial.number}, epoch {trial.best_epoch.epoch}: {format_params(trial.params)}"),
        ("Validation", format_scores(trial.best_epoch.val | result.val)),
        *_build_repeat_fields(trial_log, trial),
        *findings.generate_fields(),
        *_build_finals_fields(result, metric, trial.number),
        *_build_blend_fields(result, metric),
        ("Test", format_scores(result.test)),
        *_build_novelty_fields(result, metric),
        *_build_ranking_fields(result),
        *([("Bounds", bounds)] if (bounds := describe_bounds(result, metric)) else []),
        *(("Baseline", f"{format_scores(baseline.test)}  ({name}, on test)") for name, baseline in baselines.items()),
        *(("Note", note) for note in generate_search_notes(manifest, trial_log, result, findings, finished)),
        *(("Note", note) for note in result.notes),
        ("Files", f"{run.path}: report.html, model/, summary.json, trials.csv, tensorboard/"),
    ]


def generate_search_notes(
    manifest: RunManifest, trial_log: TrialLog, result: RunResult, findings: Findings, finished: bool = True
) -> Iterator[str]:
    """Yield a note for each stage that did not finish, and for a best trial on the edge of the values tried."""
    params = trial_log.trials[result.of[0]].params
    edge_names = _find_unexplored_edges(manifest.parameter_space, params, trial_log.trials)
    if boundary_params := [name for name in edge_names if name not in findings.insignificant_names]:
        boundary_values = format_params({name: params[name] for name in boundary_params})
        yield (
            f"The best trial is on the edge of the values tried, at {boundary_values}. "
            f"A value beyond that may be better: try --set {boundary_params[0]}=VALUE,VALUE."
        )
    cause = "too little of --time-budget was left" if finished else "the search was interrupted"
    if manifest.finals and not result.finalists and finished:
        reason = cause if any(trial.status == "completed" for trial in trial_log.trials) else "no trial ran to its end"
        yield f"Finals were skipped, since {reason}. One validation score chose the winner."
    cause = "time ran out or trainings failed" if finished else cause
    expected_baselines = get_family(manifest.family).get_baseline_configs(
        manifest.parameter_space.build_config(params), manifest.data
    )
    if untrained := [name for name in expected_baselines if name not in result.baselines]:
        yield f"There is no comparison with the {' or the '.join(untrained)} baseline, since {cause}."
    if not manifest.blend:
        return
    if (best := get_best_trial(trial_log.trials)) and best.score > trial_log.trials[result.of[0]].score:
        yield f"Trial {best.number} scored better but was not cross-validated, since {cause}. The model is unchanged."
    if not result.folds:
        yield f"No fold was finished, since {cause}. The model is the best trial alone, calibrated on validation rows."
        return
    if result.folds < manifest.folds:
        yield f"Only {result.folds} of {manifest.folds} folds were finished, since {cause}."
    if missing := [name for name in (manifest.family, *manifest.learners) if name not in result.learners]:
        yield f"The model lacks {' and '.join(missing)}, since {cause}."


def _find_unexplored_edges(parameter_space: ParameterSpace, params: Params, trials: Sequence[Trial]) -> list[str]:
    """Return the names of the `params` that are on or past an edge of the grid, with no trial further out."""
    if all(trial.params == params for trial in trials):
        return []
    boundary_names, names = parameter_space.find_boundary_params(params), []
    for name, values in parameter_space.searched_distributions.items():
        if name not in params or not is_numeric(values):
            continue
        low, high = (values.low, values.high) if isinstance(values, Range) else (float(values[0]), float(values[-1]))
        value = float(params[name])
        tried_values = [float(trial.params[name]) for trial in trials if name in trial.params and trial.status]
        outermost = (max if value >= high else min)([value, *tried_values])
        if value == outermost and (name in boundary_names or (value and not low <= value <= high)):
            names.append(name)
    return names


def format_mean_score(repeats: Sequence[Trial], metric: str) -> str:
    """Format the mean validation `metric` of `repeats`, with its standard deviation if there are several."""
    scores = [trial.best_epoch.val[metric] for trial in repeats if trial.best_epoch]
    return f"{fmean(scores):.4g} ± {stdev(scores):.2g}" if len(scores) > 1 else f"{scores[0]:.4g}"


def _build_repeat_fields(trial_log: TrialLog, best_trial: Trial) -> Iterator[SummaryField]:
    repeats = [trial for trial in trial_log.trials if trial.params == best_trial.params and trial.best_epoch]
    if len(repeats) > 1:
        mean = format_mean_score(repeats, trial_log.metric)
        yield (
            "Repeats",
            f"validation {trial_log.metric} {mean} over {len(repeats)} seeds, of which the above is the best",
        )


def format_novelty_scores(scores: ScoresByNovelty, metric: str) -> str:
    cells = (
        f"{name} {group_scores[metric]:.4g} ({format_count(int(group_scores['rows']), 'row')})"
        for name, group_scores in scores.items()
        if metric in group_scores
    )
    return f"{metric}: {', '.join(cells)}"


def _build_novelty_fields(result: RunResult, metric: str) -> Iterator[SummaryField]:
    if len(result.by_novelty) > 1:
        yield "By novelty", format_novelty_scores(result.by_novelty, metric)
    cv_source = "out-of-fold" if result.folds else "validation"
    for source, scores_by_role in (("test", result.by_new_role), (cv_source, result.cv_by_new_role)):
        if any(metric in scores for scores in scores_by_role.values()):
            yield "By role", f"{source} {format_novelty_scores(scores_by_role, metric)}"


def _build_ranking_fields(result: RunResult) -> Iterator[SummaryField]:
    test_groups = {"all": result.test} | (result.by_novelty if len(result.by_novelty) > 1 else {})
    for source, groups in (("test", test_groups), ("out-of-fold" if result.folds else "validation", result.cv)):
        cells = [
            f"{name} {scores['within_spearman']:.2f} ({format_count(int(scores['ranked_molecules']), 'molecule')})"
            for name, scores in groups.items()
            if "within_spearman" in scores
        ]
        if cells:
            yield "Ranking", f"{source} Spearman within a molecule: {', '.join(cells)}"


def _build_finals_fields(result: RunResult, metric: str, best_trial_number: int) -> Iterator[SummaryField]:
    for finalist in result.finalists:
        status = "the best" if finalist.trial == best_trial_number else "tied with it" if finalist.tied else "behind"
        mean = f"{finalist.mean:.4g} ± {finalist.deviation:.2g} over {len(finalist.scores)} trainings"
        yield "Finalist", f"trial {finalist.trial}: validation {metric} {mean}, {status}"
    if result.networks > 1 and not result.folds:
        yield "Model", f"the mean of {result.networks} networks, from the best trial and those tied with it"


def _build_blend_fields(result: RunResult, metric: str) -> Iterator[SummaryField]:
    """A table of each learner's out-of-fold score and weight per novelty, and its test score."""
    if not result.folds:
        return
    novelties = [name for name, scores in result.cv.items() if metric in scores]

    def format_line(first: str, cells: list[str], last: str) -> str:
        return f"{first:<13}{''.join(f'{cell:<18}' for cell in cells)}{last}"

    yield (
        "Model",
        f"{format_count(result.networks, 'member')}, trained on all but the test rows. Out-of-fold {metric} (weight):",
    )
    yield "", format_line("", novelties, "test")
    if len(result.learners) > 1:
        for name, learner in result.learners.items():
            cells = [f"{learner.cv[novelty][metric]:.4g} ({learner.weights[novelty]:.2f})" for novelty in novelties]
            yield "", format_line(name, cells, f"{learner.test[metric]:.4g}")
    yield (
        "",
        format_line(
            "saved model", [f"{result.cv[name][metric]:.4g}" for name in novelties], f"{result.test[metric]:.4g}"
        ),
    )
    yield "", format_line("rows", [f"{result.cv[name]['rows']:,}" for name in novelties], "").rstrip()
