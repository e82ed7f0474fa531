"""Excel stores a cell that shows 90% as 0.9. Only its number format tells the two apart, and calamine omits that."""

import io
import re
import warnings
from collections.abc import Iterator
from decimal import Decimal
from zipfile import ZipFile

_PERCENT_STYLE = re.compile(rb'numFmtId="(9|10)"|formatCode="[^"]*%')
_LITERAL = re.compile(r'"[^"]*"|[\\_*].')  # a quoted or escaped % does not scale the number


def find_percent_cells(workbook_bytes: bytes, sheet_name: str) -> Iterator[tuple[int, int, str]]:
    """Yield the row index, column index and text (`90%`) of each percentage in a sheet of an .xlsx workbook."""
    with ZipFile(io.BytesIO(workbook_bytes)) as archive:
        style_files = [name for name in archive.namelist() if name.endswith("styles.xml")]
        if not any(_PERCENT_STYLE.search(archive.read(name)) for name in style_files):
            return
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):  # about features that openpyxl could not write back
        sheet = load_workbook(io.BytesIO(workbook_bytes), read_only=True, data_only=True)[sheet_name]
        sheet.reset_dimensions()
        percent_cells = [
            cell
            for row in sheet.iter_rows()
            for cell in row
            if type(cell.value) in (int, float) and "%" in _LITERAL.sub("", cell.number_format)
        ]
    for cell in percent_cells:
        yield cell.row - 1, cell.column - 1, f"{Decimal(str(cell.value)).scaleb(2):f}%"
