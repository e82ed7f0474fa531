"""CSV, TSV, Excel and Parquet files as a header and rows of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched, islice
from pathlib import Path
from statistics import mode
from zipfile import is_zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from graphtune.datasets.io.header import find_header_above_molecules, find_header_above_names
from graphtune.datasets.io.percent_formats import find_percent_cells
from graphtune.datasets.io.text import decode_lines, read_bytes, read_utf8
from graphtune.errors import InputError, quote_text

Row = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells

SAMPLE_ROWS = 200
CHUNK_ROWS = 512
SEPARATORS = "\t;,|"
PARQUET_SUFFIXES = (".parquet", ".pq")
XML_WORKBOOKS = (".xlsx", ".xlsm")  # whose number formats are read
WORKBOOK_SUFFIXES = (*XML_WORKBOOKS, ".xlsb", ".xls", ".ods")
CX_EXTENSION = r" \|\S[^|]*\|"  # what a CXSMILES has after its SMILES
_WHITESPACE = " \t\r\n\xa0\u2007\u2009\u202f\u200b\u3000\ufeff"


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    read_rows: Callable[[], Iterator[Row]]  # every row from the first, at least as wide as the header
    separator: str | None
    title_row_count: int = 0  # the number of non-empty rows above the header
    has_header: bool = True

    @property
    def rows(self) -> Iterator[Row]:
        return self.read_rows()

    @property
    def is_workbook(self) -> bool:
        return self.name.lower().endswith(WORKBOOK_SUFFIXES)

    @cached_property
    def value_counts(self) -> list[Counter[str]]:
        """The count of each distinct cell, per column."""
        counts = [Counter[str]() for _ in self.header]
        for chunk in batched((cells for _, cells in self.rows), CHUNK_ROWS):
            for counter, column in zip(counts, zip(*chunk, strict=False), strict=False):
                counter.update(column)
        return counts

    def format_location(self, number: int, column: int) -> str:
        return f"{self.name} row {number}, column {quote_text(self.header[column])}"

    def describe_overflow(self, cells: list[str]) -> str | None:
        """Return an error message if `cells` has values beyond the header's width, and otherwise None."""
        if any(cells[len(self.header) :]):
            return f"{len(cells)} cells under {len(self.header)} headings: put quotes around any cell with a separator"
        return None


def read_table(
    path: Path,
    is_item: Callable[[str], bool],
    expected: Collection[str] = (),
    sheet: str | None = None,
    items_per_row: int = 2,
    min_header_matches: int = 2,
) -> Table:
    """Open the table in `path`. `is_item` recognises a molecule, of which a data row has `items_per_row`.

    A row with at least `min_header_matches` of the `expected` column names is preferred as the header.
    If `items_per_row` is 0, no other row can be the header.
    """
    expected_names = set(map(normalize_column_name, expected))

    def has_expected_names(cells: list[str]) -> bool:
        return len(expected_names.intersection(map(normalize_column_name, cells))) >= min_header_matches

    read_raw_rows, separator = _create_reader(path, is_item, sheet, items_per_row)
    first_rows = [cells for _, cells in islice(_skip_empty_rows(read_raw_rows()), SAMPLE_ROWS)]
    if not first_rows:
        raise InputError(f"{path.name} is empty")
    if path.suffix.lower() in PARQUET_SUFFIXES:
        header_index = 0
    elif items_per_row:
        header_index = find_header_above_molecules(first_rows, has_expected_names, is_item, items_per_row)
    else:
        header_index = find_header_above_names(first_rows, has_expected_names)
    header = (
        first_rows[header_index]
        if header_index >= 0
        else [f"column {i + 1}" for i in range(mode(map(len, first_rows)))]
    )

    def read_data_rows() -> Iterator[Row]:
        for number, cells in islice(_skip_empty_rows(read_raw_rows()), header_index + 1, None):
            missing_count = len(header) - len(cells)
            yield number, cells + [""] * missing_count if missing_count > 0 else cells

    return Table(
        path.name, header, read_data_rows, separator, title_row_count=max(header_index, 0), has_header=header_index >= 0
    )


def normalize_column_name(column_name: str) -> str:
    """Return `column_name` in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]+", "", column_name.casefold())


def format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if hasattr(value, "GetAtoms"):
        from rdkit import Chem

        # Keep the atom order where SMILES allows it, since explanations refer to atom indices.
        return str(Chem.MolToSmiles(value, canonical=False))
    return str(value).strip(_WHITESPACE)


def _create_reader(
    path: Path, is_item: Callable[[str], bool], sheet: str | None, items_per_row: int
) -> tuple[Callable[[], Iterable[list[str]]], str | None]:
    """Return a function that iterates the rows of `path` from the start, and the separator of a text file."""
    if path.name.lower().removesuffix(".gz").endswith((".sdf", ".sd", ".mol")):
        raise InputError(f"{path.name} is an SDF, not a table. Save its molecules as SMILES in a CSV file")
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return partial(_read_parquet_rows, path), None
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return partial(iter, _read_sheet_rows(path, is_item, sheet, items_per_row)), None
    text = read_utf8(path)
    separator = _detect_separator(list(islice((line for line in decode_lines(text) if line.strip()), SAMPLE_ROWS)))
    return partial(_read_delimited_rows, path, text, separator), separator


def _skip_empty_rows(rows: Iterable[list[str]]) -> Iterator[Row]:
    return (row for row in enumerate(rows, 1) if any(row[1]))


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that splits the most `lines` into an equal number of cells."""

    def count_consistent_lines(separator: str) -> int:
        reader = csv.reader(
            (re.sub(CX_EXTENSION, "", line[:50_000]).rstrip("\r\n") for line in lines), delimiter=separator
        )
        try:
            return max(Counter(len(cells) for cells in reader if len(cells) > 1).values(), default=0)
        except csv.Error:
            return 0

    return max(SEPARATORS, key=count_consistent_lines)


def _read_delimited_rows(path: Path, text: bytes, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(decode_lines(text), delimiter=separator, skipinitialspace=True, strict=True)
    parsed_line_count = 0
    try:
        for cells in reader:
            parsed_line_count = reader.line_num
            yield [cell.strip(_WHITESPACE) for cell in cells]
    except csv.Error as error:
        raise InputError(
            f"{path.name} line {parsed_line_count + 1}: {error}. Check the quotation marks there"
        ) from error


def _read_parquet_rows(path: Path) -> Iterator[list[str]]:
    try:
        file = pq.ParquetFile(path)
        yield [format_cell(name) for name in file.schema_arrow.names]
        for batch in file.iter_batches():
            columns = ([format_cell(value) for value in column.to_pylist()] for column in batch.columns)
            yield from map(list, zip(*columns, strict=True))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from error


def _read_sheet_rows(
    path: Path, is_item: Callable[[str], bool], sheet: str | None, items_per_row: int
) -> list[list[str]]:
    from python_calamine import CalamineError, CalamineWorkbook

    workbook_bytes = read_bytes(path)
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(workbook_bytes))
        sheets = {
            name: [
                list(map(format_cell, row))
                for row in workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            ]
            for name in workbook.sheet_names
            if sheet is None or normalize_column_name(name) == normalize_column_name(sheet)
        }
    except CalamineError as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from error
    if len(sheets) > 1:
        sheets = {
            name: rows
            for name, rows in sheets.items()
            if any(sum(map(is_item, row)) >= items_per_row for row in rows[:SAMPLE_ROWS])
        }
    if len(sheets) != 1:
        names = ", ".join(map(quote_text, sheets or workbook.sheet_names))
        raise InputError(f"{path.name}: choose the sheet with --sheet, from {names}")
    ((sheet_name, rows),) = sheets.items()
    if path.suffix.lower() in XML_WORKBOOKS and is_zipfile(io.BytesIO(workbook_bytes)):
        for row_index, column_index, text in find_percent_cells(workbook_bytes, sheet_name):
            rows[row_index][column_index] = text
    return rows
