"""Which cells of an input table are written as numbers in Excel and Parquet output."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# A float64 holds every integer of 15 digits. An exponent needs a sign or a fraction before it: `12E3` is an identifier.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+([eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})")


@dataclass
class ColumnType:
    """What the non-empty cells of a column contain."""

    decimal_mark: str = "."
    has_integers: bool = False
    has_floats: bool = False
    has_text: bool = False
    has_identifiers: bool = False  # digit strings that a number would alter, such as `007`

    def add_cell(self, cell: str) -> None:
        value = self._parse_number(cell)
        self.has_integers |= isinstance(value, int)
        self.has_floats |= isinstance(value, float)
        self.has_text |= value is None and cell != ""
        self.has_identifiers |= value is None and cell.isdigit()

    def is_numeric(self, allow_text: bool) -> bool:
        """`allow_text` is for Excel, where one column may contain both numbers and text."""
        return (self.has_integers or self.has_floats) and not self.has_identifiers and (allow_text or not self.has_text)

    def convert_cell(self, cell: str) -> int | float | str | None:
        value = self._parse_number(cell)
        return (cell or None) if value is None else value

    def _parse_number(self, cell: str) -> int | float | None:
        if _INTEGER.fullmatch(cell):
            return int(cell)
        if self.decimal_mark == "," and "." in cell:
            return None
        text = cell.replace(self.decimal_mark, ".")
        return float(text) if _FLOAT.fullmatch(text) else None


def infer_column_types(rows: Iterable[Sequence[str]], decimal_marks: Sequence[str]) -> list[ColumnType]:
    column_types = [ColumnType(decimal_mark) for decimal_mark in decimal_marks]
    for row in rows:
        for column_type, cell in zip(column_types, row, strict=True):
            column_type.add_cell(cell)
    return column_types
