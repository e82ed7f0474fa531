"""Infers the `ColumnMapping` of a training table of pairs or mixtures."""

import shlex
from dataclasses import replace

from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.featuriser import Featuriser
from graphtune.datasets.io import columns, targets
from graphtune.datasets.io.cells import TableCells
from graphtune.datasets.io.solvent_columns import check_solvent_names
from graphtune.datasets.io.tables import Table
from graphtune.datasets.pairs import symmetry
from graphtune.datasets.pairs.column_mapping import (
    ColumnMapping,
    ItemPredicate,
    map_flagged_columns,
    require_distinct_columns,
)
from graphtune.datasets.pairs.mixture_columns import (
    find_fraction_columns,
    reject_unflagged_mixture,
    suggest_mixture_flags,
)
from graphtune.datasets.pairs.mixtures import MAX_COMPONENTS
from graphtune.errors import InputError, quote_text


def infer_column_mapping(
    cells: TableCells, config: DatasetConfig, featuriser: Featuriser, is_item: ItemPredicate, validate: bool
) -> ColumnMapping:
    """Map the columns by flag, name or content. With `validate`, reject unflagged mixtures and one-sided columns."""
    table = cells.table
    positives_only = config.targets == ("none",) and "none" not in table.header
    target_columns = [] if positives_only else [columns.get_column_index(table, name) for name in config.targets]
    mapping = map_flagged_columns(table, config, target_columns)
    if config.component:
        check_solvent_names(table, mapping.components, is_item)
        mapping = _add_solute_column(table, config, mapping, is_item)
    else:
        if validate and config.examples == "pairs":
            reject_unflagged_mixture(cells, config, mapping, is_item)
        selected_names, roles = (config.first, config.second), [[role] for role in config.roles]
        advice = (
            (lambda: suggest_mixture_flags(cells, config, mapping, is_item)) if config.examples == "pairs" else None
        )
        pair, roles_named = columns.select_pair_columns(
            table, is_item, selected_names, roles, mapping.assigned_columns, advice
        )
        mapping = replace(mapping, molecules=pair, roles_named=roles_named)
    require_distinct_columns(table, mapping)
    if not mapping.targets and not positives_only:
        molecules = (
            columns.find_item_columns(table, is_item, mapping.assigned_columns)
            if featuriser.features.is_molecular
            else []
        )
        optional = config.default_task == "binary" and not config.component
        target = targets.infer_target_column(
            cells, mapping.molecules, [*mapping.assigned_columns, *molecules], optional
        )
        mapping = replace(mapping, targets=() if target is None else (target,))
    if validate:
        _require_shared_conditions(cells, config, mapping, is_item)
        if mapping.fractions or not config.ordered:
            symmetry.require_shared_targets(
                table, mapping.targets, mapping.components or mapping.molecules, bool(mapping.fractions)
            )
    return mapping


def _add_solute_column(
    table: Table, config: DatasetConfig, mapping: ColumnMapping, is_item: ItemPredicate
) -> ColumnMapping:
    count = len(mapping.fractions)
    if not 2 <= count <= MAX_COMPONENTS:
        raise InputError(f"a mixture has 2 to {MAX_COMPONENTS} components, and --component names {count}")
    if 1 < mapping.fractions.count(None) < count:
        raise InputError("only one --component may lack a column of shares: its share is the remainder")
    config.reject_options("the components of a mixture have no order", "second", "keep_order")
    if not config.ordered:
        config.reject_options(
            "the components are the whole row. For a solute in a mixture, give --space solvation", "first"
        )
        return replace(mapping, roles_named=False)
    if config.first is None and not columns.find_molecule_columns(table, is_item, mapping.assigned_columns, 1):
        raise InputError(f"{table.name} has no solute column. For a mixture with no solute, give --space mixture")
    solute = columns.select_item_column(table, is_item, config.first, config.roles[:1], mapping.assigned_columns)
    return replace(mapping, molecules=(solute, *mapping.molecules))


def suggest_column_flags(
    cells: TableCells,
    config: DatasetConfig,
    mapping: ColumnMapping,
    is_item: ItemPredicate,
    column: int,
    holds_molecules: bool,
) -> str | None:
    """Return the flags that make `column` an input, or None if there are none."""
    table = cells.table
    is_single = len(mapping.molecules) == 1
    if holds_molecules:
        return None if is_single else suggest_mixture_flags(cells, config, mapping, is_item)
    if symmetry.has_component_marker(table, column, mapping.components):
        return None
    needs_order = not (is_single or config.ordered or mapping.fractions or symmetry.is_shared_condition(table, column))
    flags = ["--extra", table.header[column], *(["--keep-order"] if needs_order else [])]
    return f"If it is a condition, and not another result, give {shlex.join(flags)}"


def _require_shared_conditions(
    cells: TableCells, config: DatasetConfig, mapping: ColumnMapping, is_item: ItemPredicate
) -> None:
    """Raise `InputError` if a condition may describe one molecule of a row whose molecules are reordered."""
    table = cells.table
    for column in mapping.extra:
        column_name = table.header[column]
        rename = f"rename it {quote_text('shared ' + column_name)} instead"
        if symmetry.has_component_marker(table, column, mapping.components):
            raise InputError(
                f"{table.name}: {quote_text(column_name)} may belong to one component, and components have no order. "
                f"If it describes the whole row, {rename}"
            )
        if not (config.ordered or mapping.fractions or symmetry.is_shared_condition(table, column)):
            mixtures = ""
            if column in find_fraction_columns(cells, ()):
                mixture_flags = suggest_mixture_flags(cells, config, mapping, is_item)
                mixtures = f". If it is a share, leave this --extra out. {mixture_flags}"
            raise InputError(
                f"{table.name}: {quote_text(column_name)} may belong to one molecule, as a fraction or a dose does, "
                "and this space swaps the molecules of a pair. Give --keep-order. "
                f"If it describes the whole pair, {rename}{mixtures}"
            )
