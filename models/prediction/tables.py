"""Read input rows in chunks, and write each row with its predictions."""

import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from itertools import batched
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

from graphtune.datasets.io.named_columns import normalize_name
from graphtune.datasets.io.output import deduplicate_column_names, write_frame, write_table
from graphtune.datasets.io.tables import Table, format_cell
from graphtune.datasets.io.values import detect_decimal_mark
from graphtune.errors import InputError
from graphtune.models.prediction.column_types import ColumnType, infer_column_types

if TYPE_CHECKING:
    from pandas import DataFrame

FilePath = str | PathLike[str]
RowSource = FilePath | Iterable[Sequence[Any]]
Columns = dict[str, list[Any]]
PredictedTable = tuple[Table, Iterable[tuple[list[list[str]], Columns]]]  # per chunk, its rows' cells and predictions

CHUNK_ROWS = 16_384


class InputChunk(NamedTuple):
    rows: list[list[str]]  # all cells
    inputs: list[list[str]]  # the cells in the input columns
    errors: list[str]  # each row's read error, or an empty string


def iterate_input_chunks(table: Table, input_columns: Sequence[int]) -> Iterator[InputChunk]:
    for chunk in iterate_chunks(cells for _, cells in table.rows):
        inputs = [[cells[column] for column in input_columns] for cells in chunk]
        yield InputChunk(chunk, inputs, [table.describe_overflow(cells) or "" for cells in chunk])


def write_predictions(
    source: PredictedTable, columns: Sequence[str], numeric: Collection[str], out: Path
) -> Counter[str]:
    """Write each row of `source` and its `columns` to `out`. Return the counts of `rows`, `error` and `warning`."""
    table, chunks = source
    width, counts = len(table.header), Counter[str]()
    numeric_inputs = _find_numeric_inputs(table, out)

    def iterate_output_rows() -> Iterator[list[Any]]:
        for chunk, predictions in chunks:
            counts.update(count_row_statuses(predictions))
            for cells, *outputs in zip(chunk, *(predictions[name] for name in columns), strict=True):
                results = ["; ".join(result) if isinstance(result, list) else result for result in outputs]
                inputs: list[Any] = _merge_overflow(table, cells)
                for index, column_type in numeric_inputs.items():
                    inputs[index] = column_type.convert_cell(inputs[index])
                yield [*inputs, *results]

    write_table(
        out,
        [*deduplicate_column_names(table.header, columns), *columns],
        iterate_output_rows(),
        {*numeric_inputs, *(width + columns.index(name) for name in numeric)},
        {index for index, column_type in numeric_inputs.items() if not column_type.has_floats},
    )
    return counts


def _merge_overflow(table: Table, cells: list[str]) -> list[str]:
    """Join any cells past the header into the last column, so that none is lost or shifted."""
    width = len(table.header)
    if not any(cells[width:]):
        return cells[:width]
    return [*cells[: width - 1], (table.separator or ",").join(cells[width - 1 :])]


def _find_numeric_inputs(table: Table, out: Path) -> dict[int, ColumnType]:
    """Return the columns of `table` that `out` stores as numbers, by index. CSV and TSV copy the input's text."""
    suffix = out.suffix.lower()
    if suffix not in (".xlsx", ".parquet"):
        return {}
    decimal_marks = [_get_decimal_mark(table, index) for index in range(len(table.header))]
    column_types = infer_column_types((_merge_overflow(table, cells) for _, cells in table.rows), decimal_marks)
    return {
        index: column_type
        for index, column_type in enumerate(column_types)
        if column_type.is_numeric(allow_text=suffix == ".xlsx")
    }


def _get_decimal_mark(table: Table, column_index: int) -> str:
    try:
        return detect_decimal_mark(table, column_index)
    except InputError:  # an ambiguous cell such as `1,000` stays text
        return "."


@contextmanager
def open_as_file(table: "FilePath | DataFrame") -> Iterator[Path]:
    """Yield the path `table`, or that of a temporary copy of the DataFrame."""
    if isinstance(table, str | PathLike):
        yield Path(table)
        return
    if not hasattr(table, "columns"):
        raise InputError(f"give a table as a path or a DataFrame, got {type(table).__name__}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        yield write_frame(table, Path(temporary_directory, "DataFrame.parquet"))


def is_file(rows: object) -> TypeGuard[FilePath]:
    return isinstance(rows, str | PathLike)


def to_text_rows(source: Any, column_names: Sequence[str]) -> list[list[str]]:
    """Convert `source`, a list of tuples or a DataFrame with `column_names`, to normalised text cells."""
    has_columns = set(column_names) <= set(getattr(source, "columns", ()))
    rows = list(source[list(column_names)].itertuples(index=False) if has_columns else source)
    if any(isinstance(row, str) or not isinstance(row, Sized) or len(row) != len(column_names) for row in rows):
        raise InputError(f"give a list of ({', '.join(column_names)}), or a DataFrame with those columns")
    return [[normalize_name(format_cell(cell)) for cell in row] for row in rows]


def iterate_chunks[T](rows: Iterable[T]) -> Iterator[list[T]]:
    return map(list, batched(rows, CHUNK_ROWS))


def count_row_statuses(predictions: Columns) -> dict[str, int]:
    return {
        "rows": len(predictions["error"]),
        **{name: sum(map(bool, predictions.get(name, ()))) for name in ("error", "warning")},
    }
