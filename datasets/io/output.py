"""Writing tables that are safe to open in a spreadsheet."""

import csv
import gzip
import io
import math
import re
import tempfile
import traceback
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import batched, chain, count
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from graphtune.datasets.io.tables import format_cell
from graphtune.errors import InputError
from graphtune.output_paths import require_output_file
from graphtune.storage import write_atomically

OUTPUT_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
MAX_EXCEL_ROWS = 1_048_575
PARQUET_CHUNK_ROWS = 65_536
_FORMULA_PATTERN = re.compile(r"[=@\t\r]|[-+](?![\d.,]*([eE][-+]?\d+)?\Z)")


def require_writable(out: Path, *inputs: Path) -> None:
    require_output_file(out, OUTPUT_SUFFIXES, *inputs)


def deduplicate_column_names(header: Sequence[str], output_columns: Sequence[str]) -> list[str]:
    """Return `header`, with `input_` prefixed to each name in `output_columns` or repeated, until it is unique."""
    unique_names: list[str] = []
    for name in header:
        unique_name = name
        while (
            unique_name in output_columns
            or unique_name in unique_names
            or (unique_name != name and unique_name in header)
        ):
            unique_name = f"input_{unique_name}"
        unique_names.append(unique_name)
    return unique_names


def write_table(
    out: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    numeric: Collection[int] = (),
    integer: Collection[int] = (),
) -> None:
    """Write `rows` to `out` atomically, in the format of its suffix.

    Parquet stores the `integer` column indices as int64, and the other `numeric` ones as float64.
    """
    name = out.name.lower()
    with write_atomically(out) as temporary_path:
        if name.endswith(".parquet"):
            _write_parquet(
                temporary_path, header, rows, dict.fromkeys(numeric, pa.float64()) | dict.fromkeys(integer, pa.int64())
            )
            return
        if name.endswith(".xlsx"):
            _write_excel(temporary_path, header, rows)
            return
        with (gzip.open if name.endswith(".gz") else open)(temporary_path, "wt", encoding="utf-8", newline="") as file:
            _write_text(file, header, rows, "\t" if name.endswith((".tsv", ".tsv.gz")) else ",")


def write_without_overwriting(out: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Path:
    """Write a CSV file and return its path: `out`, with a numeric suffix if `out` exists with other content."""
    _write_text(text := io.StringIO(), header, rows, ",")
    content = text.getvalue().encode()
    for number in count(1):
        path = out.with_stem(f"{out.stem}-{number}") if number > 1 else out
        if not (path.exists() or path.is_symlink()):
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
        if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
            break
    return path


def write_audit(out: Path, audit: pa.Table) -> None:
    """Write `audit`, the dropped and conflicting rows, to `out` unless it is empty."""
    if len(audit):
        write_table(out, audit.column_names, zip(*audit.to_pydict().values(), strict=True))


def write_frame(frame: Any, out: Path) -> Path:
    """Write the DataFrame `frame` to `out` as Parquet strings. An index column preserves its empty rows."""
    texts = [cells.astype(object).where(cells.notna(), "").map(format_cell) for _, cells in frame.items()]
    arrays = [pa.array(column, pa.string()) for column in (*texts, map(str, range(len(frame))))]
    with write_atomically(out) as temporary_path:
        pq.write_table(pa.table(arrays, names=[*map(str, frame.columns), "index"]), temporary_path)
    return out


def _write_text(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]], separator: str) -> None:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(map(_escape_formula, header))
    writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: Any) -> Any:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if type(cell) is str and _FORMULA_PATTERN.match(cell) else cell


def _write_excel(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text is stored as text, so none of it runs as a formula."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    archive = io.BytesIO()  # XlsxWriter leaves its ZIP file open after a write error
    try:
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            Workbook(archive, {"constant_memory": True, "tmpdir": temporary_directory}) as workbook,
        ):
            _write_sheet(workbook.add_worksheet(), chain([header], rows))
    except FileCreateError as error:
        os_error = error.args[0]
        traceback.clear_frames(os_error.__traceback__)  # finalizes the ZIP file while `archive` is still open
        raise os_error from None
    path.write_bytes(archive.getbuffer())


def _write_sheet(sheet: Any, rows: Iterable[Sequence[Any]]) -> None:
    for row_index, row in enumerate(rows):
        if row_index > MAX_EXCEL_ROWS:
            raise InputError(f"an Excel sheet holds {MAX_EXCEL_ROWS:,} rows at most. Write a .csv or .parquet file")
        for column_index, cell in enumerate(row):
            if isinstance(cell, str):
                if cell:
                    sheet.write_string(row_index, column_index, cell)
            elif cell is not None and not math.isnan(cell):
                sheet.write_number(row_index, column_index, cell)


def _write_parquet(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]], column_types: Mapping[int, pa.DataType]
) -> None:
    schema = pa.schema((name, column_types.get(index, pa.string())) for index, name in enumerate(header))
    with pq.ParquetWriter(path, schema) as writer:
        for chunk in batched(rows, PARQUET_CHUNK_ROWS):
            columns = [
                pa.array(column).cast(column_type)
                for column, column_type in zip(zip(*chunk, strict=True), schema.types, strict=True)
            ]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))
