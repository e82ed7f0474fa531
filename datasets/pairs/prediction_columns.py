"""Finds a saved model's input columns in a table to predict."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path

from graphtune.datasets.graphs.featuriser import Featuriser
from graphtune.datasets.graphs.solvents import are_solvent_names
from graphtune.datasets.io import columns
from graphtune.datasets.io.cells import TableCells
from graphtune.datasets.io.solvent_columns import check_solvent_names
from graphtune.datasets.io.tables import Table, normalize_column_name, read_table
from graphtune.datasets.pairs.column_mapping import ColumnMapping
from graphtune.datasets.pairs.mixture_columns import find_unflagged_mixture
from graphtune.datasets.pairs.single_molecules import read_single_table
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.errors import InputError, quote_text

SHARE_SAMPLE_ROWS = 2000  # rows searched for unused fraction columns at prediction


def require_no_unused_shares(table: Table, spec: PairSpec, mapping: ColumnMapping, featuriser: Featuriser) -> None:
    """Raise `InputError` if `table` holds mixtures, and `spec` describes a model of plain pairs."""
    if spec.components or spec.single:
        return

    def find_columns(names: Sequence[str]) -> list[int]:
        normalized_names = set(map(normalize_column_name, names))
        return [column for column, name in enumerate(table.header) if normalize_column_name(name) in normalized_names]

    sample = TableCells(replace(table, read_rows=lambda: islice(table.rows, SHARE_SAMPLE_ROWS)))
    sample.table = table  # a share may vary only after the sampled rows
    used_columns = [*mapping.used_columns, *find_columns(spec.ignored_columns)]
    target_columns = find_columns(spec.target_names)
    if mixture := find_unflagged_mixture(
        sample, columns.make_item_predicate(featuriser), spec.ordered, target_columns, used_columns
    ):
        raise InputError(
            f"{table.name} looks like mixtures, with shares in {columns.format_column_names(table, mixture[1])}, "
            "and this model was trained on plain pairs, so its predictions cannot depend on them. "
            "Train a model of mixtures, or remove those columns"
        )


def open_prediction_table(
    path: Path, spec: PairSpec, featuriser: Featuriser, selected_names: tuple[str | None, str | None], sheet: str | None
) -> tuple[Table, ColumnMapping]:
    """Open `path` and map the input columns of `spec`. `selected_names` holds --first and --second."""
    is_item = columns.make_item_predicate(featuriser)
    if spec.single:
        if selected_names[1]:
            raise InputError("--second does not apply: this model takes one molecule a row")
        column_names = [spec.headings[0], *columns.SINGLE_COLUMN_NAMES, "first"]
        table = read_single_table(path, is_item, [*column_names, *spec.extras], sheet)
        extra = tuple(columns.get_column_index(table, name) for name in spec.extras)
        molecule = columns.select_item_column(table, is_item, selected_names[0], column_names, extra)
        return table, ColumnMapping((molecule,), extra=extra)
    names = list(zip(spec.headings, spec.roles, strict=True))
    training_names = (
        *spec.headings,
        *spec.roles,
        *spec.extras,
        *(name for component_names in spec.components for name in component_names),
    )
    table = read_table(
        path, is_item, [*filter(None, (*selected_names, *training_names)), *columns.PAIR_COLUMN_NAMES], sheet
    )
    extra = tuple(columns.get_column_index(table, name) for name in spec.extras)
    if spec.components:
        mapping = _map_mixture_input_columns(table, spec, selected_names, extra)
        check_solvent_names(table, mapping.molecules, is_item)
        return table, mapping
    if not all(selected_names) and len(columns.find_molecule_columns(table, is_item, extra)) < 2:
        # A column of mostly bad molecules is still identified by its name.
        named_columns = [columns.find_column(table, [*names[i], columns.SIDES[i], f"smiles_{i + 1}"]) for i in (0, 1)]
        if None in named_columns:  # a lone column of solvent names would be paired with its own SMILES
            named_columns = [
                None if column is None or are_solvent_names(table.value_counts[column]) else column
                for column in named_columns
            ]
        first_name, second_name = (None if column is None else table.header[column] for column in named_columns)
        selected_names = (selected_names[0] or first_name, selected_names[1] or second_name)
    pair, roles_named = columns.select_pair_columns(table, is_item, selected_names, names, extra)
    if spec.ordered and not roles_named:
        raise InputError(
            f"{table.name}: cannot tell {quote_text(spec.roles[0])} from {quote_text(spec.roles[1])} among "
            f"{columns.format_column_names(table)}. Use those headings, or --first and --second"
        )
    return table, ColumnMapping(pair, extra=extra)


def _map_mixture_input_columns(
    table: Table, spec: PairSpec, selected_names: Sequence[str | None], extra: tuple[int, ...]
) -> ColumnMapping:
    """Map columns by their names in training or in an export. Positions could mismatch fractions and molecules."""
    expected_names = [[molecule, f"component_{index}"] for index, (molecule, _) in enumerate(spec.components, 1)]
    expected_names = [[spec.headings[0], spec.roles[0]], *expected_names] if spec.ordered else expected_names
    molecules: list[int] = []
    for column_names, flag, side in zip_longest(expected_names, selected_names, columns.SIDES):
        names = [*column_names, side] if side else column_names
        column = (
            columns.get_column_index(table, flag) if flag else columns.find_column(table, names, [*extra, *molecules])
        )
        if column is None or column in molecules:
            advice = f"Use that heading, or --{side}" if side else "Add it, with blank cells where it is absent"
            raise InputError(
                f"{table.name} has no column {quote_text(column_names[0])}. "
                f"It has {columns.format_column_names(table)}. {advice}"
            )
        molecules.append(column)
    training_names = [fraction_column for _, fraction_column in spec.components]
    fraction_columns = [
        columns.find_column(table, filter(None, (fraction_column, f"share_{i}")), extra)
        for i, fraction_column in enumerate(training_names, 1)
    ]
    if fraction_columns.count(None) > 1 and (
        any(training_names) or fraction_columns.count(None) < len(fraction_columns)
    ):
        raise InputError(
            f"{table.name} needs a column of shares for each component but one. Training had "
            f"{', '.join(map(quote_text, filter(None, training_names))) or 'none'}, "
            f"and it has {columns.format_column_names(table)}"
        )
    return ColumnMapping(tuple(molecules), tuple(fraction_columns), extra=extra)
