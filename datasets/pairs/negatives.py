"""Non-interacting pairs for a list that has only interacting ones."""

from dataclasses import replace

import numpy as np

from graphtune.datasets.graphs.packed import IntArray
from graphtune.datasets.io.cells import DroppedRow
from graphtune.datasets.pairs.rows import PairRows
from graphtune.errors import InputError


def add_sampled_negatives(rows: PairRows, rng: np.random.Generator) -> PairRows:
    """Return the distinct positives, and as many distinct pairs that are not listed in either order."""
    if rows.extra_names or rows.mixture or rows.split is not None or rows.weight is not None:
        raise InputError(
            "every pair is a positive, and sampled negatives have no --extra, --component, --weight or "
            "--split-column values"
        )
    low, high = np.minimum(rows.first, rows.second), np.maximum(rows.first, rows.second)
    order = np.argsort(rows.first, kind="stable")  # so the rows' order does not choose between (a, b) and (b, a)
    keep = np.sort(order[np.unique((low * len(rows.names) + high)[order], return_index=True)[1]])
    first, second = rows.first[keep], rows.second[keep]
    left, right = np.unique(first), np.unique(second)
    # With two kinds of molecule, such as drugs and excipients, two of a kind would be too easy a negative.
    if len(left) + len(right) == len(rows.names) and not np.isin(left, right).any() and len(keep) > len(rows.names):
        listed = np.searchsorted(left, first) * len(right) + np.searchsorted(right, second)
        possible_count = len(left) * len(right)
        i, j = np.divmod(_sample_unlisted_codes(listed, possible_count, rng), len(right))
        a, b = left[i], right[j]
    else:
        triangular_offsets = np.arange(len(rows.names) + 1) * (np.arange(len(rows.names) + 1) - 1) // 2
        listed = (triangular_offsets[high[keep]] + low[keep])[first != second]
        possible_count = int(triangular_offsets[-1])
        codes = _sample_unlisted_codes(listed, possible_count, rng)
        b = np.searchsorted(triangular_offsets, codes, side="right") - 1
        a, b = rng.permuted(np.stack([codes - triangular_offsets[b], b]), axis=0)
    repeats = np.delete(rows.number, keep).tolist()
    return replace(
        rows,
        first=np.concatenate([first, a]),
        second=np.concatenate([second, b]),
        target=np.concatenate([np.ones(len(keep)), np.zeros(len(a))]),
        extra=np.zeros((len(keep) + len(a), 0)),
        number=np.concatenate([rows.number[keep], np.zeros_like(a)]),
        positive_fraction=len(listed) / possible_count,
        dropped_rows=[
            *rows.dropped_rows,
            *(DroppedRow(row, "repeated positive", "repeats an earlier pair") for row in repeats),
        ],
        notes=[*rows.notes, f"{len(keep):,} positives, and {len(a):,} negatives sampled from the unlisted pairs"],
    )


def _sample_unlisted_codes(listed: IntArray, total: int, rng: np.random.Generator) -> IntArray:
    """Return up to `len(listed)` distinct integers below `total` that are not in `listed`."""
    unlisted_count = total - len(listed)
    if unlisted_count == 0:
        raise InputError("every possible pair is a positive, so there is no negative to learn from")
    ranks = rng.choice(unlisted_count, min(unlisted_count, len(listed)), replace=False)
    return ranks + np.searchsorted(np.sort(listed) - np.arange(len(listed)), ranks, side="right")
