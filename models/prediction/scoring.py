"""`graphtune score`: a saved model's metrics on a labelled table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.io import columns
from graphtune.datasets.io.tables import Table, normalize_column_name
from graphtune.datasets.io.true_values import read_target_column
from graphtune.datasets.pairs.novelty import NOVELTY_LEVELS
from graphtune.datasets.transforms import apply_transform
from graphtune.errors import InputError, quote_text
from graphtune.models.evaluation.censoring import score_bounds
from graphtune.models.evaluation.metrics import compute_grouped_spearman, compute_scores
from graphtune.models.prediction.saved_model import IDENTITY_COLUMN, PredictOptions, RowIdentity, SavedModel, TargetSpec
from graphtune.models.prediction.tables import Columns


def score_file(
    model: SavedModel[Any], file: Path, column_names: Sequence[str], options: PredictOptions
) -> dict[str, Any]:
    """Rows with no prediction or no readable target count as `left_out`, and those in `--measured` as `measured`."""
    targets = model.get_target_spec()
    table, chunks = model.predict_scored_table(file, model.validate_options(options))
    target_columns, predictions = _find_target_columns(table, targets, column_names), Columns()
    for _, chunk in chunks:
        for name, column in chunk.items():
            predictions.setdefault(name, []).extend(column)
    if not predictions:
        raise InputError(f"{table.name} has a header and no rows")
    units = [None if targets.units is None else targets.units.get(name, "") for name in targets.names]
    true_columns = [
        read_target_column(table, column, targets.task, targets.classes, unit, targets.transform)
        for column, unit in zip(target_columns, units, strict=True)
    ]
    truth = np.array([column.values for column in true_columns])
    censoring = np.array([column.censoring for column in true_columns])
    truth[:, [bool(error) for error in predictions["error"]]] = np.nan
    is_readable = ~np.isnan(truth).all(0)
    for row, identity in enumerate(predictions.get(IDENTITY_COLUMN, ())):
        if identity and any(identity.is_measured):
            truth[identity.is_measured, row] = np.nan
    is_scored = ~np.isnan(truth).all(0)
    if is_readable.any() and not is_scored.any():
        raise InputError(f"every row of {table.name} is in the --measured table, so none is left to score")
    if not is_scored.any():
        reason = next(
            filter(None, predictions["error"]),
            f"column {quote_text(table.header[target_columns[0]])} has no readable value",
        )
        raise InputError(f"no row of {table.name} could be scored: {reason}")
    thresholds = model.decision_thresholds
    suffixes = _get_target_suffixes(targets)

    def score_groups(column_name: str, label_order: Sequence[str] = ()) -> dict[str, dict[str, float]]:
        """Group the values of each target by its own `column_name` column."""
        labels = np.array([predictions.get(column_name + suffix, [""] * len(is_scored)) for suffix in suffixes], object)
        present_labels = set(labels[~np.isnan(truth)]) - {""}
        scores_by_label = {}
        for label in label_order or sorted(present_labels):
            if label in present_labels:
                group_truth = np.where(labels == label, truth, np.nan)
                row_count = int((~np.isnan(group_truth)).any(0).sum())
                scores_by_label[label] = {
                    "rows": row_count,
                    **_score_rows(targets, group_truth, censoring, predictions, thresholds),
                }
        return scores_by_label

    return {
        "rows": int(is_scored.sum()),
        "left_out": int((~is_readable).sum()),
        "measured": int((is_readable & ~is_scored).sum()),
        "transform": targets.transform,
        "scores": _score_rows(targets, truth, censoring, predictions, thresholds),
        "by_novelty": score_groups("novelty", NOVELTY_LEVELS),
        "by_new_role": score_groups("new_role"),
        "decision_thresholds": thresholds,
    }


def _find_target_columns(table: Table, targets: TargetSpec, column_names: Sequence[str]) -> list[int]:
    if column_names and len(column_names) != len(targets.names):
        raise InputError(f"give --target once for each of {', '.join(map(quote_text, targets.names))}, in that order")
    normalized_names = list(map(normalize_column_name, targets.names))
    if sorted(map(normalize_column_name, column_names)) == sorted(normalized_names):  # the model's names, in any order
        column_names = sorted(
            column_names, key=lambda column_name: normalized_names.index(normalize_column_name(column_name))
        )
    if column_names or len(targets.names) > 1:
        return [columns.get_column_index(table, column_name) for column_name in column_names or targets.names]
    if (column := columns.find_column(table, [targets.names[0], "target"])) is None:
        expected_name, available_names = quote_text(targets.names[0]), columns.format_column_names(table)
        raise InputError(
            f"{table.name} has no column {expected_name}. Choose the target with --target, from {available_names}"
        )
    return [column]


def _get_target_suffixes(targets: TargetSpec) -> list[str]:
    return [f"_{name}" for name in targets.names] if len(targets.names) > 1 else [""]


def _score_rows(
    targets: TargetSpec, truth: FloatArray, censoring: IntArray, predictions: Columns, thresholds: Mapping[str, float]
) -> dict[str, float]:
    """Score the values of `truth`, [targets, rows], that are not NaN. An undefined score is omitted.

    With several targets, each metric's name ends in its target's name.
    """
    result: dict[str, float] = {}
    for name, suffix, values, signs in zip(targets.names, _get_target_suffixes(targets), truth, censoring, strict=True):
        rows = np.flatnonzero(~np.isnan(values))
        if not len(rows):
            continue
        if targets.task == "regression":
            output, lower, upper = (
                apply_transform(targets.transform, np.array(predictions[column + suffix], float)[rows])
                for column in ("prediction", "lower", "upper")
            )
            scores = _score_numbers(values[rows], signs[rows], output, lower, upper)
            if identities := predictions.get(IDENTITY_COLUMN):
                is_exact = signs[rows] == 0
                exact_rows = rows[is_exact]
                scores |= _score_rankings(values[exact_rows], output[is_exact], [identities[row] for row in exact_rows])
        else:
            output = np.array([predictions[f"prediction{suffix}"][row] for row in rows])
            if targets.classes:
                output = output[:, None] == np.array(targets.classes)
            else:
                output = logit(output) - logit(thresholds.get(name, 0.5))
            scores = compute_scores(targets.task, values[rows], output)
        result |= {metric + suffix: value for metric, value in scores.items() if np.isfinite(value)}
    return result


def _score_numbers(
    target: FloatArray, censoring: IntArray, output: FloatArray, lower: FloatArray, upper: FloatArray
) -> dict[str, float]:
    """Bounds count only towards `bounds` and `bound_accuracy`."""
    is_exact = censoring == 0
    scores = compute_scores("regression", target[is_exact], output[is_exact]) if is_exact.any() else {}
    if (has_interval := is_exact & ~np.isnan(lower)).any():
        scores["coverage"] = float(np.mean(((lower <= target) & (target <= upper))[has_interval]))
    return scores if is_exact.all() else scores | score_bounds(target, output, censoring)


def _score_rankings(target: FloatArray, output: FloatArray, identities: Sequence[RowIdentity]) -> dict[str, float]:
    """Return the mean rank correlation over a molecule's partners under equal conditions, if any molecule has one."""
    entries = [
        (row, molecule, identity.system, identity.conditions)
        for row, identity in enumerate(identities)
        for molecule in set(identity.ranked_molecules)
    ]
    rows, molecules, systems, conditions = np.array(entries, np.uint64).reshape(-1, 4).view(np.int64).T
    correlation, count = compute_grouped_spearman(target[rows], output[rows], molecules, systems, conditions)
    return {"within_spearman": correlation, "ranked_molecules": count} if count else {}
