"""Predictions for a table or a list of rows."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Any

from graphtune.datasets.io import bounds, qualifiers, values
from graphtune.datasets.io.tables import Table, format_cell, normalize_column_name
from graphtune.datasets.pairs.column_mapping import ColumnMapping
from graphtune.datasets.pairs.prediction_columns import open_prediction_table, require_no_unused_shares
from graphtune.datasets.pairs.prediction_input import PredictionInput, PredictionInputParser, ValueSource
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.errors import InputError
from graphtune.models.pairs.predictor import PairPredictor
from graphtune.models.prediction.tables import (
    PredictedTable,
    iterate_input_chunks,
)


def predict_pair_table(
    predictor: PairPredictor, path: Path, selected_names: tuple[str | None, str | None], sheet: str | None
) -> PredictedTable:
    """Return the table at `path`, and an iterator over the cells and predictions of each chunk of its rows."""
    table, _, chunks = parse_pair_table(predictor, path, selected_names, sheet)
    return table, predictor.predict_chunks(chunks)


def parse_pair_table(
    predictor: PairPredictor, path: Path, selected_names: tuple[str | None, str | None], sheet: str | None
) -> tuple[Table, ColumnMapping, Iterator[tuple[list[list[str]], PredictionInput]]]:
    """Return the table at `path`, its input columns, and an iterator over the cells and inputs of each chunk."""
    spec = predictor.spec
    table, mapping = open_prediction_table(path, spec, predictor.items, selected_names, sheet)
    require_no_unused_shares(table, spec, mapping, predictor.items)
    ignored_columns = [
        i
        for i, name in enumerate(table.header)
        if normalize_column_name(name) in map(normalize_column_name, spec.ignored_columns)
    ]
    excluded_columns = [*mapping.used_columns, *ignored_columns]
    qualifiers.require_uniform_units(table, [], mapping.extra, excluded_columns, advise_ignore=False)
    relations = qualifiers.find_relation_columns(table, [], mapping.extra, excluded_columns) if mapping.extra else []

    def create_source(column: int, numeric: bool = True) -> ValueSource:
        return ValueSource(
            table.header[column], values.detect_decimal_mark(table, column) if numeric else ".", table.is_workbook
        )

    fraction_sources = [None if column is None else create_source(column) for column in mapping.fractions]
    extra = [create_source(i, name not in spec.categories) for i, name in zip(mapping.extra, spec.extras, strict=True)]
    parser, input_columns = PredictionInputParser(spec, fraction_sources, extra), mapping.used_columns

    def parse_rows(rows: list[list[str]], errors: list[str]) -> PredictionInput:
        for relation_index, (column, _) in enumerate(relations, len(input_columns)):
            index = input_columns.index(column)
            for row in rows:
                (row[index],) = bounds.attach_relations([row[index]], [row[relation_index]])
        return parser.parse_rows(rows, errors)

    chunks = iterate_input_chunks(table, [*input_columns, *(column for _, column in relations)])
    return table, mapping, ((chunk.rows, parse_rows(chunk.inputs, chunk.errors)) for chunk in chunks)


def read_tuples(spec: PairSpec, input_rows: Iterable[Sequence[Any]]) -> PredictionInput:
    """Parse `input_rows` of molecules, then fractions, then conditions. The remainder fraction is optional."""
    if spec.single and not spec.extras:
        if isinstance(input_rows, str):
            raise InputError("give a list of SMILES, or one column of a DataFrame")
        input_rows = ([molecule] for molecule in input_rows)
    rows, names, fraction_names = (
        list(input_rows),
        spec.molecule_names,
        [fraction_name for _, fraction_name in spec.components],
    )
    column_names = (*names, *filter(None, fraction_names), *spec.extras)
    widths = {len(row) if isinstance(row, Sized) and not isinstance(row, str) else 0 for row in rows}
    if any(fraction_names) and widths == {len(names) + len(fraction_names) + len(spec.extras)}:
        fraction_names = [fraction_name or f"share of {molecule}" for molecule, fraction_name in spec.components]
    elif widths - {len(column_names)}:
        raise InputError(f"give a list of ({', '.join(column_names)})")
    cells = [list(map(format_cell, row)) for row in rows]
    sources = [ValueSource(fraction_name) if fraction_name else None for fraction_name in fraction_names]
    return PredictionInputParser(spec, sources, [ValueSource(name) for name in spec.extras]).parse_rows(cells)
