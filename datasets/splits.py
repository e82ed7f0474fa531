"""Seeded train, validation and test splits. Repeats of a pair, in either order, stay together."""

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.io.values import TEST, TRAIN, VAL

UNUSED = -1
FOLD_COUNT = 5
TEST_FRACTION = 0.5 / FOLD_COUNT  # validation is as large, so the folds hold out every row once
MAX_OVERLAP = 0.75  # the largest fraction of rows whose first item also occurs second, for separate role pools


def format_unused_reason(split_kind: str) -> str:
    """Return the audit's reason for a row that a cold or scaffold split marks `UNUSED`."""
    return f"it fits no part of the {split_kind} split"


def group_pairs(first: IntArray, second: IntArray) -> IntArray:
    """Return a group id from 0 for each row, equal for rows with the same two items."""
    low, high = np.minimum(first, second), np.maximum(first, second)
    return np.unique(low * (high.max() + 1) + high, return_inverse=True)[1]


def encode_rows(rows: FloatArray | IntArray) -> IntArray:
    """Return an integer code for each of `rows`, equal for equal rows."""
    row_codes = np.zeros(len(rows), np.int64)
    for column in np.atleast_2d(rows.T):
        row_codes = np.unique(row_codes * len(rows) + np.unique(column, return_inverse=True)[1], return_inverse=True)[1]
    return row_codes


def group_systems(members: IntArray) -> IntArray:
    """Return a group id from 0 for each row of `members`, equal for rows with the same set of items."""
    members = np.sort(members)
    members[:, 1:][members[:, 1:] == members[:, :-1]] = -1
    return np.unique(np.sort(members), axis=0, return_inverse=True)[1].ravel()


def merge_groups(group: IntArray, key: IntArray) -> IntArray:
    """Merge the groups whose rows share a `key`, and renumber them from 0 in their original order."""
    first_group = np.full(key.max() + 1, group.max())
    np.minimum.at(first_group, key, group)
    return np.unique(first_group[key], return_inverse=True)[1]


def split_randomly(
    group: IntArray, test_fraction: float, rng: np.random.Generator, fold: int = 0, strata: FloatArray | None = None
) -> IntArray:
    """Assign `test_fraction` of the groups to test and as many to validation, within each stratum.

    With the same generator state, each `fold` holds out different groups.
    """
    stratum = np.zeros(group.max() + 1)
    if strata is not None:
        np.maximum.at(stratum, group, strata)
    quantile = np.empty(len(stratum))
    for value in np.unique(stratum):
        members = np.flatnonzero(stratum == value)
        quantile[members] = 1 - (rng.permutation(len(members)) + 0.5) / len(members)
    block_index = np.floor(quantile / test_fraction)[group] - 2 * fold
    return np.select([block_index == 0, block_index == 1], [TEST, VAL], TRAIN)


def ensure_items_in_training(split: IntArray, members: IntArray, group: IntArray) -> IntArray:
    """Move one group per unseen item to training, unless that moves over a quarter of the held-out rows."""
    seen_items = set(np.unique(members[split == TRAIN]).tolist())
    held_out_rows = np.flatnonzero(split != TRAIN)
    moved_groups = []
    for row in held_out_rows:
        if not seen_items.issuperset(pair := members[row].tolist()):
            seen_items.update(pair)
            moved_groups.append(group[row])
    return split if 4 * len(moved_groups) > len(held_out_rows) else np.where(np.isin(group, moved_groups), TRAIN, split)


def split_cold(members: IntArray, unit: IntArray, both: bool, ordered: bool, rng: np.random.Generator) -> IntArray:
    """Hold out whole units of items: `unit` maps each item to its own id or to its scaffold's.

    A held-out row of `members` has an unseen item, or with `both` only unseen items. A row with both validation and
    test items is `UNUSED`. If `ordered` rows have distinct roles, as solutes and solvents do, only items that never
    occur second are held out, unless the roles overlap by more than `MAX_OVERLAP`.
    """
    overlapping = np.isin(members[:, 0], members[:, 1:]).mean() > MAX_OVERLAP
    first, second = unit[members[:, 0]], unit[members[:, 1:]]
    sizes = np.bincount(unit)
    only_first = np.setdiff1d(first, second)
    has_roles = ordered and not both and 2 * len(only_first) > len(np.unique(first))
    pool = np.unique(first) if overlapping else only_first
    candidates = rng.permutation(pool if has_roles else np.union1d(first, second))
    quota = max(1.0, (0.2 if both else 0.1) * sizes[candidates].sum())
    remaining_capacity = {TEST: quota, VAL: quota}
    unit_split = np.full(len(sizes), TRAIN)
    for candidate in candidates:
        emptiest_split = max(remaining_capacity, key=remaining_capacity.__getitem__)
        if sizes[candidate] <= remaining_capacity[emptiest_split]:
            unit_split[candidate] = emptiest_split
            remaining_capacity[emptiest_split] -= sizes[candidate]
    return combine_member_splits(unit_split[unit[members]], both)


def combine_member_splits(member_splits: IntArray, both: bool) -> IntArray:
    """Return each row's split from those of its items, as `split_cold` defines it."""
    row_split = member_splits.max(1)
    is_compatible = (member_splits == row_split[:, None]) | ((member_splits == TRAIN) & (not both))
    return np.asarray(np.where(is_compatible.all(1), row_split, UNUSED))


def split_by_scaffold(scaffold: IntArray) -> IntArray:
    """Split 80/10/10 by `scaffold` id, filling training with the most frequent scaffolds first, as OGB does."""
    _, first, scaffold, sizes = np.unique(scaffold, return_index=True, return_inverse=True, return_counts=True)
    scaffold_split = np.full(len(sizes), TEST)
    train_count = val_count = 0
    for scaffold_id in np.lexsort((first, sizes))[::-1]:
        size = int(sizes[scaffold_id])
        if train_count + size <= 0.8 * len(scaffold):
            scaffold_split[scaffold_id] = TRAIN
            train_count += size
        elif train_count + val_count + size <= 0.9 * len(scaffold):
            scaffold_split[scaffold_id] = VAL
            val_count += size
    return np.asarray(scaffold_split[scaffold])


def apply_predefined_split(
    split: IntArray, group: IntArray, rng: np.random.Generator, validation_group: IntArray | None = None
) -> IntArray:
    """Return `split`, with the rows of each `group` marked `UNUSED` outside its earliest split.

    If it has no validation rows, a tenth of the training groups become those, by `validation_group` if given.
    """
    validation_group = group if validation_group is None else validation_group
    earliest = np.full(group.max() + 1, TEST)
    np.minimum.at(earliest, group, split)
    split = np.where(split == earliest[group], split, UNUSED)
    training = np.flatnonzero(split == TRAIN)
    if VAL not in split and len(training):
        regrouped = np.unique(validation_group[training], return_inverse=True)[1]
        split[training[split_randomly(regrouped, 0.1, rng) == VAL]] = VAL
    return split
