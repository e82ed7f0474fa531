"""Recognises the columns of mixtures by their names and contents, and advises the flags that read them."""

import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.io import columns, targets, values
from graphtune.datasets.io.cells import TableCells
from graphtune.datasets.io.mixture_fractions import SUM_TOLERANCE, sum_row_fractions
from graphtune.datasets.pairs import symmetry
from graphtune.datasets.pairs.column_mapping import (
    ColumnMapping,
    ItemPredicate,
)
from graphtune.datasets.pairs.mixtures import MAX_COMPONENTS
from graphtune.errors import InputError

_FRACTION_WORDS = {
    "x",
    "w",
    "phi",
    "comp",
    "composition",
    "frac",
    "fraction",
    "molefrac",
    "molfrac",
    "share",
    "percent",
}
_FRACTION_WORDS |= {"pct", "wt"}
_SOLUTE_WORDS = {"solute", "chromophore", "dye", "drug"}


def infer_mixture_mapping(
    cells: TableCells, is_item: ItemPredicate, ordered: bool, used_columns: Collection[int] = ()
) -> ColumnMapping | None:
    """Infer molecule and fraction columns from their names. With `ordered`, an ambiguous column is a solute."""
    table = cells.table
    molecules = columns.sort_columns(table, columns.find_molecule_columns(table, is_item, used_columns))
    solutes = [i for i in molecules if _SOLUTE_WORDS.intersection(columns.split_words(table.header[i]))]
    solutes = solutes if len(solutes) == 1 else []
    fraction_by_molecule = {}
    for fraction_column in find_fraction_columns(cells, used_columns):
        marker_words = set(columns.split_words(table.header[fraction_column])) - _FRACTION_WORDS
        overlap_counts = {i: len(marker_words.intersection(columns.split_words(table.header[i]))) for i in molecules}
        best = [i for i in molecules if overlap_counts[i] == max(overlap_counts.values()) > 0]
        if len(best) == 1 and best != solutes:
            fraction_by_molecule[best[0]] = fraction_column
    unmatched_columns = sorted((i for i in molecules if i not in fraction_by_molecule), key=lambda i: i not in solutes)
    if fraction_by_molecule:
        has_solute = len(unmatched_columns) == (
            1 if len(fraction_by_molecule) > 1 and _has_unit_sum(cells, list(fraction_by_molecule.values())) else 2
        )
    else:
        has_solute = len(unmatched_columns) > 2 and (ordered or bool(solutes))
    solute = unmatched_columns[:1] if has_solute else []
    components = [i for i in molecules if i not in solute]
    if len(components) < 2 or (fraction_by_molecule and len(components) > len(fraction_by_molecule) + 1):
        return None
    return ColumnMapping((*solute, *components), tuple(map(fraction_by_molecule.get, components)))


def suggest_mixture_flags(
    cells: TableCells, config: DatasetConfig, mapping: ColumnMapping, is_item: ItemPredicate
) -> str:
    """Return advice with the flags that read the table as mixtures, including unambiguous conditions and target."""
    table = cells.table
    inferred_mapping = infer_mixture_mapping(cells, is_item, config.ordered, [*mapping.targets, *mapping.ignored])
    if inferred_mapping is None:
        return "For mixtures, give --component COL SHARE_COL for each molecule"
    flags = ["--space", "mixture"]
    if inferred_mapping.has_solute:
        flags = [
            *([] if config.ordered else ["--space", "solvation"]),
            "--first",
            table.header[inferred_mapping.molecules[0]],
        ]
    for column_names in inferred_mapping.get_component_columns(table):
        flags += ["--component", *filter(None, column_names)]
    used_columns = [*inferred_mapping.used_columns, *mapping.assigned_columns]
    varying = [
        i
        for i in columns.list_other_columns(table, used_columns)
        if len(table.value_counts[i]) > 1 and targets.is_numeric_column(table, i)
    ]
    conditions = [i for i in varying if (columns.split_words(table.header[i]) or [""])[0] in symmetry.SHARED_WORDS]
    results = [
        i
        for i in targets.find_target_candidates(cells, inferred_mapping.molecules, [*used_columns, *conditions])
        if i in varying
    ]
    results = [] if mapping.targets else [i for i in results if not targets.is_prediction(table, i)]
    if mapping.targets or len(results) == 1:
        for flag, flag_columns in (("--target", results), ("--extra", conditions)):
            flags += [word for column in flag_columns for word in (flag, table.header[column])]
    equal = "" if inferred_mapping.used_columns != list(inferred_mapping.molecules) else " in equal parts"
    return f"For mixtures{equal} give {shlex.join(flags)}"


def find_unflagged_mixture(
    cells: TableCells,
    is_item: ItemPredicate,
    ordered: bool,
    target_columns: Sequence[int],
    used_columns: Collection[int],
) -> tuple[ColumnMapping, list[int]] | None:
    """Return the mixture that the column names suggest and its share columns, unless one is in `used_columns`."""
    if not find_fraction_columns(cells, target_columns):
        return None
    inferred_mapping = infer_mixture_mapping(cells, is_item, ordered, target_columns)
    fraction_columns = (
        [fraction_column for fraction_column in inferred_mapping.fractions if fraction_column is not None]
        if inferred_mapping
        else []
    )
    return (
        (inferred_mapping, fraction_columns)
        if inferred_mapping and fraction_columns and set(fraction_columns).isdisjoint(used_columns)
        else None
    )


def reject_unflagged_mixture(
    cells: TableCells, config: DatasetConfig, mapping: ColumnMapping, is_item: ItemPredicate
) -> None:
    table = cells.table
    if (
        mixture := find_unflagged_mixture(cells, is_item, config.ordered, mapping.targets, mapping.assigned_columns)
    ) is None:
        return
    inferred_mapping, fraction_columns = mixture
    if config.targets or targets.find_target_candidates(
        cells, inferred_mapping.molecules, [*fraction_columns, *mapping.assigned_columns]
    ):
        raise InputError(
            f"{table.name} looks like mixtures, with shares in {columns.format_column_names(table, fraction_columns)}. "
            f"If it holds plain pairs, give --ignore {columns.format_column_list(table, fraction_columns)}. "
            f"{suggest_mixture_flags(cells, config, mapping, is_item)}"
        )


def find_fraction_columns(cells: TableCells, used_columns: Collection[int]) -> list[int]:
    """Return the varying numeric columns that are named like x1 or fraction, or are numbered and sum to 1 or 100."""
    table = cells.table
    varying_columns = [i for i in columns.list_other_columns(table, used_columns) if len(table.value_counts[i]) > 1]
    named_columns = [i for i in varying_columns if _FRACTION_WORDS.intersection(columns.split_words(table.header[i]))]
    fraction_columns = {i for i in named_columns if targets.is_numeric_column(table, i)}
    for group in symmetry.group_sibling_columns(table, varying_columns):
        if len(group) <= MAX_COMPONENTS and all(targets.is_numeric_column(table, i) for i in group):
            with suppress(InputError):  # an ambiguous decimal mark is reported when the column is used
                fraction_columns.update(group if _has_unit_sum(cells, group, min_row_fraction=0.9) else ())
    return sorted(fraction_columns)


def _has_unit_sum(cells: TableCells, fraction_columns: list[int], min_row_fraction: float = 0.5) -> bool:
    """Return whether `fraction_columns` sum to 1 or to 100 in at least the fraction `min_row_fraction` of the rows."""
    marks = [values.detect_decimal_mark(cells.table, column) for column in fraction_columns]
    totals = np.array(sum_row_fractions([cells.texts[column] for column in fraction_columns], marks))
    return any((abs(totals / whole - 1) <= SUM_TOLERANCE).sum() >= min_row_fraction * len(totals) for whole in (1, 100))
