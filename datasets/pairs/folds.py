"""Cross-validation folds that hold out both molecules and pairs."""

import numpy as np

from graphtune.datasets.graphs.packed import BoolArray, IntArray
from graphtune.datasets.io.values import TRAIN, VAL
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.shards import Shards

HELD_OUT_PAIR_FRACTION = 0.1  # of the pairs, that each fold holds out beside its molecules
# A hub has over HUB_FACTOR times the mean number of partners, or is in over HUB_FRACTION of all pairs. It is never
# held out, since a fold without water would not estimate the error for a typical new molecule.
HUB_FACTOR, HUB_FRACTION = 5, 0.25
DIVERGENCE_CHECK_ROWS = 64


def build_fold_shards(shards: Shards, folds: int, seed: int) -> list[Shards]:
    """Return the non-test rows once per fold, with held-out rows as `val`. A scaffold split holds out scaffolds."""
    shards, unit = shards.drop_test_rows(), None
    pairs = Pairs.from_shards(shards)
    if shards.metadata.split == "scaffold":
        from graphtune.datasets.graphs.skeletons import compute_scaffold_ids

        unit = compute_scaffold_ids(pairs.names, by_skeleton=pairs.spec.holdout_unit == "skeleton")
    usable = (
        held_out for held_out in build_fold_masks(pairs, folds, seed, unit) if 0 < held_out.sum() < len(pairs) - 1
    )
    return [shards.replace_split(np.where(held_out, VAL, TRAIN)) for held_out in usable]


def build_refit_shards(shards: Shards) -> Shards:
    """Return all rows as `train`, and `DIVERGENCE_CHECK_ROWS` of them again as `val` to detect divergence."""
    count = len(shards.tables["examples"])
    rows = np.r_[:count, np.random.default_rng(0).permutation(count)[:DIVERGENCE_CHECK_ROWS]]
    return shards.replace_split(np.where(np.arange(len(rows)) < count, TRAIN, VAL), rows)


def build_fold_masks(pairs: Pairs, folds: int, seed: int, unit: IntArray | None = None) -> BoolArray:
    """Return [folds, rows]: whether the fold holds the row out. `unit` groups molecules, by default by skeleton."""
    rng = np.random.default_rng([seed, 3])
    unit = pairs.get_skeleton_ids() if unit is None else unit
    _, group_rows, group = np.unique(pairs.group, return_index=True, return_inverse=True)
    members = unit[pairs.members]
    systems = np.sort(members[group_rows])
    partner_counts = np.bincount(systems[np.diff(systems, prepend=-1) > 0])
    is_hub = partner_counts > min(
        HUB_FACTOR * partner_counts[partner_counts > 0].mean(), HUB_FRACTION * len(group_rows)
    )
    candidates = rng.permutation(np.flatnonzero((partner_counts > 0) & ~is_hub))
    unit_fold = np.full(len(partner_counts), -1)
    unit_fold[candidates] = np.arange(len(candidates)) % folds
    pair_fold = rng.permutation(len(group_rows)) % max(folds, round(1 / HELD_OUT_PAIR_FRACTION))
    if pairs.spec.single:  # it has no new pairs of known molecules
        pair_fold[:] = -1
    return np.array([(unit_fold[members] == fold).any(1) | (pair_fold[group] == fold) for fold in range(folds)])
