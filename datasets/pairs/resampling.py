"""Bootstrap units: groups of test rows whose errors are correlated."""

import numpy as np

from graphtune.datasets.graphs.packed import IntArray
from graphtune.datasets.pairs.data import Pairs


def assign_resampling_units(train: Pairs, test: Pairs, by_scaffold: bool = False) -> IntArray:
    """Return [test rows, 2]: the ids of the two units of each row, or its only unit twice.

    The unit of a molecule that `train` lacks is its skeleton, or with `by_scaffold` its scaffold. The unit of a row
    with no such molecule is its group. Where rows are ranked by query, the query is the unit.
    """
    if test.spec.queries:
        return np.column_stack([test.first, test.first])
    units = test.get_skeleton_ids()[test.members]
    unseen = ~np.isin(test.members, train.get_molecule_ids())
    if by_scaffold:
        from graphtune.datasets.graphs.skeletons import compute_scaffold_ids

        molecule_ids, inverse = np.unique(units[unseen], return_inverse=True)
        names = [test.names[index] for index in molecule_ids]
        units[unseen] = compute_scaffold_ids(names, by_skeleton=test.spec.holdout_unit == "skeleton")[inverse]
    # Of a mixture's unseen molecules, the first and the last count.
    ends = np.column_stack([unseen.argmax(1), -1 - unseen[:, ::-1].argmax(1)])
    units = np.take_along_axis(units, ends, 1)
    return np.where(unseen.any(axis=1, keepdims=True), units, len(test.names) + test.group[:, None])
