"""Fresh negatives for each epoch, where the data's own were only sampled."""

from dataclasses import replace

import numpy as np

from graphtune.datasets.pairs.data import Pairs


def resample_negatives(train: Pairs, fraction: float, rng: np.random.Generator) -> Pairs:
    """Give `fraction` of the sampled negatives new molecules, from those of other sampled negatives.

    Only training rows are consulted. So a new pair is never a training positive, but may be a held-out
    one: to avoid those would be to know them.
    """
    if train.spec.targets:  # negatives are sampled for a single target only
        return train
    sampled = np.flatnonzero((train.row == 0) & (train.target == 0))
    selected = sampled[rng.random(len(sampled)) < fraction]
    ends = np.stack([train.first, train.second])
    # A coin has ordered each pair. With two kinds of molecule, mixing them is harmless: no such pair is positive.
    first, second = (ends[side, rng.permutation(sampled)[: len(selected)]] for side in (0, 1))
    known = ends[:, train.target == 1]
    listed = known.min(0) * len(train.names) + known.max(0)
    fresh = (first != second) & ~np.isin(
        np.minimum(first, second) * len(train.names) + np.maximum(first, second), listed
    )
    ends[:, selected[fresh]] = first[fresh], second[fresh]
    return replace(train, first=ends[0], second=ends[1])
