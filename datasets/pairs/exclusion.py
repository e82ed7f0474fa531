"""`--exclude`: drops the rows of another table, so that a model of this data can be that table's `--init`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from graphtune.datasets import splits
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.packed import BoolArray, IntArray
from graphtune.datasets.graphs.skeletons import compute_skeleton_ids
from graphtune.datasets.io import columns, values
from graphtune.datasets.io.cells import DroppedRow, TableCells
from graphtune.datasets.io.tables import read_table
from graphtune.datasets.pairs.mixture_columns import infer_mixture_mapping
from graphtune.datasets.pairs.rows import PairRows, read_pair_rows
from graphtune.datasets.pairs.single_molecules import read_molecule_names


def exclude_pairs(rows: PairRows, path: Path, config: DatasetConfig) -> PairRows:
    """Drop the rows whose skeletons form a row of the table at `path`, in any order and at any composition.

    If that table has a `split` column, also drop each row with a skeleton that occurs only in its held-out rows.
    """
    listed = read_pair_rows(_infer_exclusion_config(rows, path, config), rows.featuriser, validate=False)
    molecule_ids, listed_ids = _match_skeletons(rows, listed.names)
    members, listed_members = molecule_ids[rows.members], listed_ids[listed.members]
    width = max(members.shape[1], listed_members.shape[1])
    padded = [np.pad(ids, ((0, 0), (0, width - ids.shape[1])), mode="edge") for ids in (members, listed_members)]
    system = splits.group_systems(np.concatenate(padded))
    is_listed = np.isin(system[: len(members)], system[len(members) :])
    training_members = listed_members if listed.split is None else listed_members[listed.split == values.TRAIN]
    is_held_out = np.isin(molecule_ids, np.setdiff1d(listed_members, training_members))
    has_held_out = ~is_listed & is_held_out[rows.members].any(1)
    masks = {
        f"its {'system' if rows.mixture else 'pair'} is in {path.name}": is_listed,
        f"it has a molecule that {path.name} holds out": has_held_out,
    }
    dropped = [DroppedRow(row, reason, reason) for reason, mask in masks.items() for row in rows.number[mask].tolist()]
    rows = rows.select_rows(~is_listed & ~has_held_out).restrict_molecules(np.flatnonzero(~is_held_out))
    return replace(rows, dropped_rows=[*rows.dropped_rows, *dropped])


def find_excluded_molecules(rows: PairRows, path: Path) -> BoolArray:
    """Return, for each of `rows.names`, whether the table of single molecules at `path` has its skeleton."""
    return np.isin(*_match_skeletons(rows, read_molecule_names(path, rows.featuriser, rows.column_names[0])))


def _match_skeletons(rows: PairRows, listed_names: list[str]) -> tuple[IntArray, IntArray]:
    """Return ids for `rows.names` and `listed_names`, equal for equal skeletons. Other graphs are matched by name."""
    names = [*rows.names, *listed_names]
    is_molecular = rows.featuriser.features.is_molecular
    ids = compute_skeleton_ids(names) if is_molecular else np.unique(names, return_inverse=True)[1]
    return ids[: len(rows.names)], ids[len(rows.names) :]


def _infer_exclusion_config(rows: PairRows, path: Path, source_config: DatasetConfig) -> DatasetConfig:
    """Return the config that reads `path`: by the column names of `rows` if it has them, and otherwise by its own."""
    is_item = columns.make_item_predicate(rows.featuriser)
    flagged = [name for column_names in rows.components for name in column_names if name]
    cells = TableCells(read_table(path, is_item, [*rows.column_names, *flagged, *columns.PAIR_COLUMN_NAMES]))
    table, column = cells.table, columns.find_column(cells.table, ["split"])
    split = "split" if column is not None and all(map(values.is_split, table.value_counts[column])) else None
    config = DatasetConfig(data=path, target="none", roles=rows.column_names, split_column=split)
    if flagged and all(columns.find_column(table, [name]) is not None for name in flagged):
        return replace(config, component=rows.components, ordered=source_config.ordered)
    inferred_mapping = infer_mixture_mapping(cells, is_item, source_config.ordered)
    if inferred_mapping is None or not (
        rows.mixture or inferred_mapping.fractions.count(None) < len(inferred_mapping.fractions)
    ):
        return config
    first = table.header[inferred_mapping.molecules[0]] if inferred_mapping.has_solute else None
    return replace(
        config,
        first=first,
        component=inferred_mapping.get_component_columns(table),
        ordered=inferred_mapping.has_solute,
    )
