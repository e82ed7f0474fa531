"""Splits a table that has grown since an earlier run, so that the earlier rows keep their splits."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphtune.datasets import splits
from graphtune.datasets.graphs.molecules import compute_scaffold
from graphtune.datasets.graphs.packed import BoolArray, IntArray
from graphtune.datasets.graphs.skeletons import compute_skeleton
from graphtune.datasets.io.values import TEST, TRAIN, VAL
from graphtune.datasets.pairs.data import Pairs

NEW = -2  # in place of a split code, for a group or unit that the source lacks
MIN_SHARED_FRACTION = 0.5  # of the source's groups, that a grown table still has
MAX_TRAINED_GROWTH = 0.25  # new groups or units are all trained on, up to this ratio to the earlier ones


class InheritedSplit(NamedTuple):
    codes: IntArray  # of each row; `splits.UNUSED` if it fits no split
    is_new: BoolArray  # whether the source lacks the row's model inputs
    holds_out_new: bool  # whether new groups or units were held out too


class TrainingMask(NamedTuple):
    """What the starting weights were trained on, in the source run or in one that it started from."""

    rows: BoolArray
    molecules: BoolArray


def is_grown_from(pairs: Pairs, source: Pairs) -> bool:
    """Return whether `pairs` has at least `MIN_SHARED_FRACTION` of the groups that the table of `source` listed."""
    source_groups = set(_list_group_keys(source.select_rows(np.flatnonzero(~_find_sampled_negatives(source)))))
    groups = set(_list_group_keys(pairs.select_rows(np.flatnonzero(~_find_sampled_negatives(pairs)))))
    return len(source_groups & groups) >= MIN_SHARED_FRACTION * len(source_groups)


def inherit_negatives(pairs: Pairs, source: Pairs, unused_count: int, rng: np.random.Generator) -> Pairs:
    """Return `pairs` with the sampled negatives of `source`, and as many of its own as restore their number.

    A negative of `source` is dropped if its pair is now a positive, or if one of its molecules is gone.
    `unused_count` more fitted no part of the split of `source`, and are not replaced.
    """
    is_negative = _find_sampled_negatives(pairs)
    if not is_negative.any():
        return pairs
    index_by_name = {name: index for index, name in enumerate(pairs.names)}
    molecule_ids = np.array([index_by_name.get(name, -1) for name in source.names])
    inherited = molecule_ids[source.members[_find_sampled_negatives(source)]]
    inherited = inherited[(inherited >= 0).all(1)]
    positive_rows, negative_rows = np.flatnonzero(~is_negative), rng.permutation(np.flatnonzero(is_negative))
    candidates = np.concatenate([pairs.members[positive_rows], inherited, pairs.members[negative_rows]])
    # The first occurrence of each pair is kept, so a positive displaces a negative.
    kept = np.sort(np.unique(splits.group_pairs(*candidates.T), return_index=True)[1])
    kept = kept[: max(len(pairs) - unused_count, len(positive_rows))]
    # An inherited negative takes its other columns from a sampled one. Its split is assigned later.
    template_rows = np.r_[positive_rows, np.resize(negative_rows, len(inherited)), negative_rows]
    first, second = candidates[kept].T
    group = splits.group_systems(pairs.get_skeleton_ids()[candidates[kept]])
    return replace(pairs.select_rows(template_rows[kept]), first=first, second=second, group=group)


def inherit_split(pairs: Pairs, source: Pairs, fresh: Pairs, split_kind: str, trained: TrainingMask) -> InheritedSplit:
    """Split `pairs`, whose groups keep the split that they have in `source`.

    `fresh` is the same table as it is split with no source, which decides for new groups and units.
    """
    identity_codes = _look_up_codes(pairs.iterate_identities(), source.iterate_identities(), source.split)
    group_codes = _look_up_codes(_list_group_keys(pairs), _list_group_keys(source), source.split)
    # A published or predefined split may separate stereoisomers, so the exact molecules come first.
    source_codes = np.where(identity_codes == NEW, group_codes, identity_codes)
    if split_kind == "given":
        is_inherited = (pairs.split != TEST) & np.isin(source_codes, (TRAIN, VAL))
        codes = np.where(is_inherited, source_codes, pairs.split)
        codes, holds_out_new = np.where((codes == VAL) & ~is_inherited & trained.rows, TRAIN, codes), True
    else:
        new_codes, holds_out_new = (
            _split_new_groups(pairs, source_codes == NEW, trained)
            if split_kind == "random"
            else _split_by_units(pairs, source, fresh, split_kind, trained)
        )
        codes = np.where(source_codes == NEW, new_codes, source_codes)
    source_inputs = set(_list_input_keys(source, pairs.spec.extras))
    is_new = np.array([key not in source_inputs for key in _list_input_keys(pairs, source.spec.extras)])
    return InheritedSplit(codes, is_new, holds_out_new)


def _split_new_groups(pairs: Pairs, is_new: BoolArray, trained: TrainingMask) -> tuple[IntArray, bool]:
    """Return the split codes for the rows that are `is_new`, and whether any group may be held out."""
    _, first_rows, group = np.unique(pairs.group, return_index=True, return_inverse=True)
    is_listed = ~_find_sampled_negatives(pairs)
    holds_out_new = _is_large_growth(*(len(np.unique(group[rows & is_listed])) for rows in (is_new, ~is_new)))
    can_hold_out = ~np.isin(group, group[trained.rows]) & holds_out_new
    return np.where(can_hold_out, pairs.split[first_rows][group], TRAIN), holds_out_new


def _split_by_units(
    pairs: Pairs, source: Pairs, fresh: Pairs, split_kind: str, trained: TrainingMask
) -> tuple[IntArray, bool]:
    """Return each row's split code by its skeletons or scaffolds, and whether any new one may be held out."""
    units = _list_units(pairs, split_kind)
    source_splits, fresh_splits = _infer_unit_splits(source, split_kind), _infer_unit_splits(fresh, split_kind)
    # The names of `source` include the molecules whose rows were all dropped, which are not new.
    source_units = set(_list_units(source, split_kind))
    new_units = set(units) - source_units
    holds_out_new = _is_large_growth(len(new_units), len(set(units) & source_units))
    trained_units = {unit for unit, is_trained in zip(units, trained.molecules, strict=True) if is_trained}
    unit_splits = {unit: fresh_splits.get(unit, TRAIN) for unit in new_units - trained_units if holds_out_new}
    unit_splits |= source_splits
    molecule_splits = np.array([unit_splits.get(unit, TRAIN) for unit in units])
    codes = splits.combine_member_splits(molecule_splits[pairs.members], both=split_kind == "cold-both")
    is_leak = ((molecule_splits != TRAIN) & trained.molecules)[pairs.members].any(1)
    return np.where(is_leak, splits.UNUSED, codes), holds_out_new


def _is_large_growth(new_count: int, earlier_count: int) -> bool:
    return new_count > MAX_TRAINED_GROWTH * earlier_count


def _infer_unit_splits(pairs: Pairs, split_kind: str) -> dict[str, int]:
    """Return the split code of each unit in the rows of `pairs`. Only a training unit occurs in several splits."""
    units = np.array(_list_units(pairs, split_kind), object)
    unit_splits: dict[str, int] = {}
    for code in (TRAIN, VAL, TEST):
        split_units = set(units[np.unique(pairs.members[pairs.split == code])])
        unit_splits |= {unit: TRAIN if unit in unit_splits else code for unit in split_units}
    return unit_splits


def _list_units(pairs: Pairs, split_kind: str) -> list[str]:
    """Return what `split_kind` holds out whole, for each of `pairs.names`."""
    if not pairs.spec.features.is_molecular:
        return pairs.names
    skeletons = list(map(compute_skeleton, pairs.names))
    return list(map(compute_scaffold, skeletons)) if split_kind == "scaffold" else skeletons


def _list_group_keys(pairs: Pairs) -> list[frozenset[str]]:
    skeletons = _list_units(pairs, "random")
    return [frozenset(skeletons[index] for index in row) for row in pairs.members.tolist()]


def _list_input_keys(pairs: Pairs, condition_names: Sequence[str]) -> list[tuple[object, ...]]:
    """Return the molecules, fractions and those conditions of each row that are in `condition_names`."""
    conditions = pairs.decode_conditions()
    columns = [conditions[name] for name in sorted(set(conditions) & set(condition_names))]
    fractions = pairs.mixture.fractions.T.tolist() if pairs.mixture else []
    return list(zip(pairs.iterate_identities(), *fractions, *columns, strict=True))


def _look_up_codes[Key](keys: Iterable[Key], source_keys: Iterable[Key], source_codes: IntArray) -> IntArray:
    """Return the lowest of the `source_codes` with each of `keys`, or `NEW`."""
    code_by_key: dict[Key, int] = {}
    for key, code in zip(source_keys, source_codes.tolist(), strict=True):
        code_by_key[key] = min(code, code_by_key.get(key, code))
    return np.array([code_by_key.get(key, NEW) for key in keys], np.int64)


def _find_sampled_negatives(pairs: Pairs) -> BoolArray:
    return np.zeros(len(pairs), bool) if pairs.spec.listed_share is None else pairs.target == 0
