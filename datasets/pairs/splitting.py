"""Assigns each cleaned row to a group, and to the train, validation or test split."""

import numpy as np

from graphtune.datasets import splits
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.molecules import compute_scaffold
from graphtune.datasets.graphs.packed import IntArray
from graphtune.datasets.graphs.skeletons import compute_scaffold_ids
from graphtune.datasets.io.values import SPLITS
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.rows import PairRows
from graphtune.datasets.shards import create_split_rng
from graphtune.errors import InputError

CLASSIFICATION_TEST_FRACTION = 0.2  # of pairs; regression and single molecules use `splits.TEST_FRACTION`


def group_repeats(rows: PairRows) -> IntArray:
    """Return an id for each row, equal for rows with the same molecules in any order."""
    if rows.group is not None:
        return rows.group
    return splits.group_systems(rows.members) if rows.mixture else splits.group_pairs(rows.first, rows.second)


def split_rows(
    rows: PairRows, config: DatasetConfig, split_kind: str, skeleton_ids: IntArray | None, order: IntArray
) -> tuple[IntArray, IntArray]:
    """Return each row's split code and group id.

    `skeleton_ids` is None for graphs that are not molecules. `order` sorts the rows independently of the file's order.
    """
    if split_kind == "scaffold" and skeleton_ids is None:
        raise InputError("--split scaffold needs molecules")
    rng = create_split_rng(config.seed)
    repeat_group = group = group_repeats(rows)
    # The published protocols of the built-in pair datasets split distinct pairs at random.
    is_published_protocol = config.dataset is not None and split_kind == "random" and not rows.single
    if skeleton_ids is not None and not is_published_protocol:
        group = splits.merge_groups(repeat_group, splits.group_systems(skeleton_ids[rows.members]))
    if rows.split is not None:
        split = splits.apply_predefined_split(rows.split, repeat_group, rng, validation_group=group)
    elif split_kind == "random":
        split = _split_randomly(rows, group, order, rng)
    elif rows.single:
        split = _split_single_by_scaffold(rows, rng, is_published=config.dataset is not None)
    else:
        split = _split_cold(rows, split_kind, skeleton_ids, config.ordered, rng)
    return split, group


def _split_randomly(rows: PairRows, group: IntArray, order: IntArray, rng: np.random.Generator) -> IntArray:
    if rows.task == "regression":
        return splits.split_randomly(group, splits.TEST_FRACTION, rng)
    strata = np.nanmax(np.atleast_2d(rows.target.T), 0)
    if rows.single:
        return splits.split_randomly(group, splits.TEST_FRACTION, rng, strata=strata)
    split = splits.split_randomly(group, CLASSIFICATION_TEST_FRACTION, rng, strata=strata)
    order = order[np.argsort(rng.permutation(group.max() + 1)[group[order]], kind="stable")]
    split[order] = splits.ensure_items_in_training(split[order], rows.members[order], group[order])
    return split


def _split_cold(
    rows: PairRows, split_kind: str, skeleton_ids: IntArray | None, ordered: bool, rng: np.random.Generator
) -> IntArray:
    """Split the skeletons as items, so that each counts once towards the held-out fraction."""
    item_ids = np.arange(len(rows.names)) if skeleton_ids is None else skeleton_ids
    representatives, item_ids = np.unique(item_ids, return_inverse=True)
    unit_ids = np.arange(len(representatives))
    if split_kind == "scaffold":
        unit_ids = compute_scaffold_ids([rows.names[index] for index in representatives])
    return splits.split_cold(item_ids[rows.members], unit_ids, split_kind == "cold-both", ordered, rng)


def _split_single_by_scaffold(rows: PairRows, rng: np.random.Generator, is_published: bool) -> IntArray:
    if is_published:  # OGB's split: chiral scaffolds of the whole SMILES, with ties broken by the file's order
        scaffolds = [compute_scaffold(name, chirality=True) for name in rows.names]
        return splits.split_by_scaffold(np.unique(scaffolds, return_inverse=True)[1][rows.first])
    order = np.argsort(rng.permutation(len(rows.names))[rows.first])  # the seed breaks ties
    return splits.split_by_scaffold(compute_scaffold_ids(rows.names)[rows.first[order]])[np.argsort(order)]


def find_constant_split(pairs: Pairs) -> str | None:
    """Return the first split in which no target varies. A sparse assay may be absent from a split."""
    for split in SPLITS:
        if all(len(np.unique(subset.target)) < 2 for _, subset in pairs.select_split(split).iterate_targets()):
            return split
    return None
