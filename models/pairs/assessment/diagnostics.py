"""Diagnostics for the report: example rows, conflicting measurements, and calibration plots."""

from typing import Any

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.io.output import deduplicate_column_names
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.models.evaluation.calibration import COVERAGE
from graphtune.models.evaluation.metrics import compute_probabilities
from graphtune.models.family import Plot, ReportExample
from graphtune.models.pairs.metadata import PairMetadata

MAX_BINS, MIN_BIN_ROWS = 8, 20
MAX_CONFLICTS, MAX_LISTED_ROWS = 6, 8


def build_example(pairs: Pairs, row: int, fields: dict[str, Any]) -> ReportExample:
    """Return the molecules and conditions of `row`, followed by `fields`."""
    row_pairs, spec = pairs.select_rows(np.array([row])), pairs.spec
    molecules = list(zip(spec.molecule_names, row_pairs.members[0], strict=True))
    if row_pairs.mixture:
        components = zip(row_pairs.mixture.components[0], row_pairs.mixture.fractions[0], strict=True)
        molecules = molecules[: spec.ordered] + [(f"share {fraction:.3g}", i) for i, fraction in components if fraction]
    condition_columns = row_pairs.decode_conditions()
    conditions = {
        name: cells[0]
        for name, cells in zip(
            deduplicate_column_names(list(condition_columns), list(fields)), condition_columns.values(), strict=True
        )
    }
    formatted_fields = {name: format_value(value) for name, value in (conditions | fields).items()}
    captioned = [(pairs.format_role(role, i), pairs.names[i]) for role, i in molecules]
    return ReportExample(molecules=captioned, facts=formatted_fields, drawable=spec.features.is_molecular)


def find_conflicts(pairs: Pairs) -> list[ReportExample]:
    """Rows with the same molecules and conditions and different exact values, the largest difference first."""
    pairs = pairs.select_rows(np.flatnonzero(~pairs.is_bound))
    input_index = np.unique(pairs.inputs, axis=0, return_inverse=True)[1]
    low, high = np.full(input_index.max() + 1, np.inf), np.full(input_index.max() + 1, -np.inf)
    np.minimum.at(low, input_index, pairs.target)
    np.maximum.at(high, input_index, pairs.target)
    # Classes have no distance, so there the most repeated rows go first.
    conflict_size = high - low if pairs.spec.task == "regression" else (high > low) * np.bincount(input_index)
    examples = []
    for index in np.argsort(-conflict_size, kind="stable")[: min(MAX_CONFLICTS, np.count_nonzero(conflict_size))]:
        rows = np.flatnonzero(input_index == index)
        rows = rows[np.argsort(pairs.target[rows], kind="stable")]
        rows = rows[np.unique(np.linspace(0, len(rows) - 1, MAX_LISTED_ROWS).astype(np.int64))]
        values = ", ".join(map(format_value, pairs.spec.decode_labels(pairs.target[rows])))
        examples.append(
            build_example(
                pairs, int(rows[0]), {pairs.spec.target: values, "rows": ", ".join(map(str, pairs.row[rows]))}
            )
        )
    return examples


def build_calibration_plot(test: Pairs, output: FloatArray, margin: FloatArray) -> Plot | None:
    """Plot the observed error or frequency against the predicted one, for bins of `test` rows."""
    if test.spec.task == "regression":
        interval_rows = np.flatnonzero(~np.isnan(margin) & ~test.is_bound)
        groups = [interval_rows[rows] for rows in _split_into_bins(margin[interval_rows])]
        x = [margin[rows].mean() for rows in groups]
        y = [np.quantile(np.abs(output - test.target)[rows], COVERAGE) for rows in groups]
        scale = _format_scale(test.spec)
        labels = f"half-width of the 90% interval{scale}", f"90th percentile of the error{scale}"
        caption = "Calibration on test rows. Points above the diagonal mean that those intervals are too narrow."
    else:
        probabilities = compute_probabilities(output)
        confidence, outcome = (
            (probabilities.max(1), probabilities.argmax(1) == test.target)
            if test.spec.classes
            else (probabilities[:, 1], test.target)
        )
        groups = _split_into_bins(confidence)
        x, y = ([values[rows].mean() for rows in groups] for values in (confidence, outcome))
        labels = "predicted probability", f"share that is {'right' if test.spec.classes else 'positive'}"
        caption = "Calibration at the test rows' class balance. Well-calibrated probabilities lie on the diagonal."
    if not groups:
        return None
    return Plot(
        x_label=labels[0], y_label=labels[1], x=[*map(float, x)], y=[*map(float, y)], markers=True, caption=caption
    )


def build_similarity_plot(metadata: PairMetadata) -> Plot | None:
    if len(metadata.error_by_similarity) < 2:
        return None
    x, y = zip(*metadata.error_by_similarity, strict=True)
    scale = _format_scale(metadata.spec)
    return Plot(
        x_label="Tanimoto similarity to the nearest training molecule",
        y_label=f"mean absolute error{scale}"
        if metadata.spec.task == "regression"
        else "mean probability of a wrong class",
        x=list(x),
        y=list(y),
        line=True,
        markers=True,
        diagonal=False,
        caption="Error on held-out rows, by the row's least familiar molecule. At 1, every molecule was trained on.",
    )


def _format_scale(spec: PairSpec) -> str:
    return f" ({spec.transform})" if spec.transform else ""


def _split_into_bins(values: FloatArray) -> list[IntArray]:
    count = min(MAX_BINS, len(values) // MIN_BIN_ROWS)
    return np.array_split(np.argsort(values, kind="stable"), count) if count else []


def format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
