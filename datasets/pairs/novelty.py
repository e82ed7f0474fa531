"""Novelty of rows. A molecule is known only in a role, and for a target, that it was trained in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphtune.datasets.graphs.packed import BoolArray, HashArray, IntArray
from graphtune.datasets.pairs.data import Pairs

NOVELTY_LEVELS = ("known", "one new", "all new")
KNOWN, ONE_NEW, ALL_NEW = range(len(NOVELTY_LEVELS))
NO_ROLE = -1


class Novelty(NamedTuple):
    """Both arrays have the shape of `Pairs.target`: [rows], or [rows, targets]."""

    level: IntArray  # an index into `NOVELTY_LEVELS`
    new_role: IntArray  # 0 or 1 where an ordered row has new molecules in that role only, else `NO_ROLE`


def compute_training_mask(train: Pairs) -> BoolArray:
    """Return [graphs, 2, targets]: whether `train` has the molecule in that role, in a row with that target.

    A molecule of an unordered row has both roles.
    """
    training_mask = np.zeros((len(train.graphs), 2, len(train.spec.target_names)), bool)
    is_measured = ~np.isnan(train.target).reshape(len(train), training_mask.shape[2])
    for role in (0, 1):
        members = train.get_side_members(role)
        for target_index, rows in enumerate(is_measured.T):
            training_mask[members[rows], role, target_index] = True
    return training_mask


def compute_novelty(pairs: Pairs, training_mask: BoolArray) -> Novelty:
    """`training_mask` is as from `compute_training_mask`, indexed like `pairs.graphs`."""
    members = pairs.members
    column_roles = np.minimum(np.arange(members.shape[1]), 1)
    is_new = ~training_mask[members, column_roles]  # [rows, molecule columns, targets]
    level = is_new.any(1).astype(np.int64) + is_new.all(1)
    new_role = np.full_like(level, NO_ROLE)
    if pairs.spec.ordered:
        is_first_new, is_second_new = is_new[:, 0], is_new[:, 1:].any(1)
        new_role[is_first_new & ~is_second_new] = 0
        new_role[is_second_new & ~is_first_new] = 1
    return Novelty(level.reshape(pairs.target.shape), new_role.reshape(pairs.target.shape))


def find_unseen_rows(pairs: Pairs, training_mask: BoolArray, pretraining_hashes: HashArray | None) -> BoolArray:
    """Return [rows]: whether a molecule was in neither training nor pre-training. All False without pre-training."""
    if pretraining_hashes is None:
        return np.zeros(len(pairs), bool)
    is_seen = training_mask.any((1, 2)) | np.isin(pairs.graphs.compute_hashes(), pretraining_hashes)
    return np.asarray(~is_seen[pairs.members].all(1))


def compute_held_out_novelty(train: Pairs, held_out: Pairs) -> IntArray:
    """Return the `Novelty.level` of `held_out`, which shares its graphs with `train`."""
    return compute_novelty(held_out, compute_training_mask(train)).level


def get_hardest_level(level: IntArray) -> IntArray:
    """Return [rows]: the maximum of `level` over the targets."""
    return level if level.ndim == 1 else level.max(1)


def format_role_labels(roles: Sequence[str]) -> list[str]:
    """Return the label of each `Novelty.new_role`, such as "new solute"."""
    return [f"new {role}" for role in roles]
