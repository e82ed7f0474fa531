"""Evaluation of a saved pair model on the test rows."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray
from graphtune.datasets.io.bounds import RELATION_SYMBOLS
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.novelty import ALL_NEW, NOVELTY_LEVELS, ONE_NEW, format_role_labels
from graphtune.datasets.pairs.resampling import assign_resampling_units
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.datasets.shards import DatasetMetadata
from graphtune.models.evaluation.censoring import clip_to_bounds
from graphtune.models.evaluation.comparison import build_prediction_plot, compare_with_baselines
from graphtune.models.evaluation.metrics import MAX_LISTED_TARGETS, compute_row_errors, get_metric_direction
from graphtune.models.evaluation.thresholds import THRESHOLD_METRICS
from graphtune.models.family import EvaluationResult, LearnerScores, Plot, ReportExample
from graphtune.models.pairs.assessment.baselines import predict_baselines
from graphtune.models.pairs.assessment.diagnostics import (
    build_calibration_plot,
    build_example,
    build_similarity_plot,
    find_conflicts,
    format_value,
)
from graphtune.models.pairs.blend import BlendOutput, average_by_learner
from graphtune.models.pairs.explanation.examples import draw_example_explanations
from graphtune.models.pairs.learners.contract import PairLearner
from graphtune.models.pairs.metadata import PairMetadata
from graphtune.models.pairs.model import PairModel
from graphtune.models.pairs.scoring import (
    compute_coverage,
    compute_reported_scores,
    score_by_new_role,
    score_by_novelty,
    score_pairs,
    subtract_thresholds,
)

WORST_EXAMPLE_COUNT = 9


def evaluate_model(
    model: PairModel,
    pairs: Pairs,
    dataset: DatasetMetadata,
    trained_baselines: Mapping[str, PairLearner] | None = None,
) -> EvaluationResult:
    metadata, metric = model.metadata, dataset.metric
    train, test = pairs.select_split("train"), pairs.select_split("test")
    outputs = model.ensemble.predict_outputs(test)
    blend_output = subtract_thresholds(outputs.blend.output, metadata.logit_thresholds)
    margin = outputs.blend.margin if test.spec.task == "regression" else None
    learner_outputs = {
        name: subtract_thresholds(output, metadata.learner_thresholds.get(name, []))
        for name, output in average_by_learner(metadata.learners, outputs.members).items()
    }
    learners = {name: _score_learner(metadata, name, test, output) for name, output in learner_outputs.items()}
    baselines = predict_baselines(pairs, metric, trained_baselines or {}, "fingerprint" not in learners)
    if len(learners) > 1:
        strongest = max(learners, key=lambda name: get_metric_direction(metric) * learners[name].test[metric])
        baselines |= {name: learner_outputs[name] for name in ("fingerprint", strongest) if name in learners}

    # The plots and the worst rows are those of the first target that varies in the test rows, if any does.
    test_by_target = list(test.iterate_targets())
    target_index = int(np.argmax([len(np.unique(target_pairs.target)) > 1 for _, target_pairs in test_by_target]))
    rows, plotted_pairs = test_by_target[target_index]
    cells = (rows, target_index) if test.spec.targets else (rows,)
    plotted_output, plotted_level = outputs.blend.output[cells], outputs.novelty.level[cells]
    target_name = plotted_pairs.spec.target
    clipped_output = clip_to_bounds(plotted_pairs.target, plotted_output, plotted_pairs.censoring)
    worst_first = np.argsort(-compute_row_errors(test.spec.task, plotted_pairs.target, clipped_output), kind="stable")
    best_first = worst_first[~plotted_pairs.is_bound[worst_first]][::-1]
    predictions = model.ensemble.to_columns(outputs)[f"prediction_{target_name}" if test.spec.targets else "prediction"]
    plots = [
        build_calibration_plot(plotted_pairs, plotted_output, outputs.blend.margin[cells]),
        build_similarity_plot(metadata),
    ]
    notes = [*model.notes, *_describe_scale(test.spec), *_describe_intervals(metadata, test, outputs.blend)]
    if test.spec.targets:
        notes.append(f"The report's plots and examples are of {target_name}.")

    unranked = replace(test, spec=test.spec.model_copy(update={"queries": False}))
    return EvaluationResult(
        **compare_with_baselines(
            lambda output, sample: score_pairs(unranked.select_rows(sample), output[sample], only_metric=metric),
            blend_output,
            baselines,
            assign_resampling_units(train, test, by_scaffold=dataset.split == "scaffold"),
            metric,
            score_all_rows=lambda output: compute_reported_scores(test, output),
        ),
        val=_score_validation_rows(model, pairs.select_split("val")),
        cv=metadata.cv.get("blend", {}),
        cv_by_new_role=metadata.cv_by_new_role,
        by_novelty=score_by_novelty(test, blend_output, outputs.novelty.level, margin),
        by_new_role=score_by_new_role(test, blend_output, outputs.novelty.new_role, margin),
        decision_thresholds=model.decision_thresholds,
        learners=learners,
        notes=notes,
        plot=_build_prediction_plot(plotted_pairs, plotted_output),
        plots=[plot for plot in plots if plot],
        worst_examples=[
            _build_worst_example(plotted_pairs, row, predictions[rows[row]], plotted_level[row])
            for row in worst_first[:WORST_EXAMPLE_COUNT]
        ],
        conflicts=find_conflicts(list(pairs.iterate_targets())[target_index][1]),
        pictures=draw_example_explanations(model, plotted_pairs, best_first),
    )


def _build_prediction_plot(test: Pairs, output: FloatArray) -> Plot:
    """Bounds are plotted only if `test` has nothing else, and then at their limits."""
    rows = ~test.is_bound | test.is_bound.all()
    plot = build_prediction_plot(test.spec.task, test.spec.format_scored_name(), test.target[rows], output[rows])
    if test.is_bound.any():
        plot.caption += " Each is a bound, drawn at its limit." if rows.all() else " Bounds are not drawn."
    return plot


def _score_learner(metadata: PairMetadata, name: str, test: Pairs, output: FloatArray) -> LearnerScores:
    """The weight at each novelty is the mean over the targets."""
    weights = {
        novelty: fmean(calibration.weights[name] for calibration in metadata.calibrations[level :: len(NOVELTY_LEVELS)])
        for level, novelty in enumerate(NOVELTY_LEVELS)
    }
    return LearnerScores(cv=metadata.cv.get(name, {}), weights=weights, test=compute_reported_scores(test, output))


def _score_validation_rows(model: PairModel, val: Pairs) -> dict[str, float]:
    """Return the scores that differ from the winning trial's, or none if the model has trained on `val`."""
    metadata = model.metadata
    is_single_network = len(metadata.members) == 1
    if metadata.folds or (is_single_network and val.spec.task != "binary"):
        return {}
    output = model.ensemble.predict_outputs(val).blend.output
    scores = score_pairs(val, subtract_thresholds(output, metadata.logit_thresholds))
    return {name: scores[name] for name in THRESHOLD_METRICS} if is_single_network else scores


def _describe_scale(spec: PairSpec) -> list[str]:
    if not spec.transform:
        return []
    name = spec.format_scored_name("each target" if spec.targets else spec.target)
    return [f"Scores and interval widths are of {name}. Predictions are in the table's units."]


def _describe_intervals(metadata: PairMetadata, test: Pairs, blend: BlendOutput) -> list[str]:
    spec, notes = metadata.spec, []
    if spec.task != "regression":
        return []
    for index, target_name in enumerate(spec.target_names[:MAX_LISTED_TARGETS]):
        widths = [
            f"{_format_margin(spec, margin)} for {label}"
            for label, margin in _get_typical_margins(metadata, index).items()
        ]
        notes.append(f"Typical 90% intervals{f' of {target_name}' if spec.targets else ''}: {', '.join(widths)}.")
    if (coverage := compute_coverage(test, *blend)) is not None:
        notes[-1] += (
            f" The intervals contain {coverage:.1%} of the {'exact ' if test.is_bound.any() else ''}test values."
        )
    if any(calibration.margin is None for calibration in metadata.calibrations):
        notes.append("Some rows get no interval, because too few held-out rows had the same novelty.")
    return notes


def _format_margin(spec: PairSpec, margin: float | None) -> str:
    if margin is None:
        return "none"
    factor = f" (a factor of {float(spec.invert_transform(np.array(margin))):,.2f})" if spec.transform else ""
    return f"±{margin:.3g}{factor}"


def _get_typical_margins(metadata: PairMetadata, target_index: int) -> dict[str, float | None]:
    """Return the margin of each novelty. For ordered rows, the two roles replace "one new"."""
    calibrations = metadata.calibrations[target_index * len(NOVELTY_LEVELS) :]
    margins = [(name, calibration.margin) for name, calibration in zip(NOVELTY_LEVELS, calibrations, strict=False)]
    if metadata.spec.single:
        return dict(margins[ALL_NEW:])
    if metadata.spec.ordered:
        is_tested = metadata.tested_role_mask[target_index]
        margins[ONE_NEW:ALL_NEW] = [
            (label, calibrations[ONE_NEW if is_tested[role] else ALL_NEW].get_margin(role))
            for role, label in enumerate(format_role_labels(metadata.spec.roles))
        ]
    return dict(margins)


def _build_worst_example(test: Pairs, row: int, predicted: float | str, level: int) -> ReportExample:
    measured = test.spec.decode_labels(test.target[row : row + 1])[0]
    if test.censoring is not None and test.censoring[row]:
        measured = RELATION_SYMBOLS[test.censoring[row]] + format_value(measured)
    fields = {
        "measured": measured,
        "predicted": predicted,
        "novelty": NOVELTY_LEVELS[level],
        "row": test.row[row] or "sampled negative",
    }
    return build_example(test, row, fields)
