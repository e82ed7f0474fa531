"""Transforms of a numeric target (`--transform`). Each is increasing, so it keeps ranks, bounds and intervals."""

import numpy as np

from graphtune.datasets.config import Transform
from graphtune.datasets.graphs.packed import FloatArray

SUGGESTED_RATIO = 1000  # of the 99th to the 1st percentile
RESTORED_DIGITS = 12


def apply_transform(transform: Transform | None, values: FloatArray) -> FloatArray:
    """Return `values` on the scale of `transform`, with NaN for a value outside its domain."""
    return values if transform is None else np.log10(np.where(values > 0, values, np.nan))


def invert_transform(transform: Transform | None, values: FloatArray) -> FloatArray:
    """Return `values`, which are on the scale of `transform`, in the table's units."""
    return values if transform is None else np.power(10.0, values, dtype=np.float64)


def restore_table_values(transform: Transform | None, values: FloatArray) -> FloatArray:
    """Return `invert_transform` of the 1-D `values`, rounded so that a table's 300 is not 299.99999999999994."""
    if transform is None:
        return values
    return np.array([float(f"{value:.{RESTORED_DIGITS}g}") for value in invert_transform(transform, values).tolist()])


def has_logarithmic_range(values: FloatArray) -> bool:
    """Return whether `values` has no negatives, hardly any zeros, and spans several orders of magnitude."""
    low, high = np.quantile(values, [0.01, 0.99])
    return bool(values.min() >= 0 and 0 < low * SUGGESTED_RATIO <= high)


def format_transformed_name(transform: Transform | None, target_name: str) -> str:
    """Return the name of the quantity that is learned and scored, such as `log10(IC50)`."""
    return target_name if transform is None else f"{transform}({target_name})"
