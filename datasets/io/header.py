"""Detection of the header's index among a file's first rows. -1 means that there is no header."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

Rows = Sequence[list[str]]
MAX_TITLE_ROWS = 10


def find_header_above_molecules(
    first_rows: Rows,
    has_expected_names: Callable[[list[str]], bool],
    is_item: Callable[[str], bool],
    items_per_row: int,
) -> int:
    """Return the index of the best header candidate above the first row with `items_per_row` molecules.

    Only cells in molecule columns count as molecules, since a column name such as P is also a valid SMILES.
    """
    body = first_rows[1:] or first_rows
    item_counts = Counter(column for cells in body for column, cell in enumerate(cells) if is_item(cell))
    item_columns = [column for column, count in item_counts.items() if 2 * count > len(body)]
    header_scores = {}
    for index, cells in enumerate(first_rows):
        molecule_count = sum(is_item(cell) for column, cell in enumerate(cells) if column in item_columns)
        if has_expected_names(cells) or not molecule_count:
            filled_cells = [cell for cell in cells if cell]
            has_numbers = any(re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in filled_cells)
            header_scores[index] = (
                has_expected_names(cells),
                len(filled_cells) > 1,
                not has_numbers,
                len(filled_cells),
            )
        elif molecule_count >= min(items_per_row, len(item_columns)):
            break
    return max(header_scores, key=header_scores.__getitem__, default=-1)


def find_header_above_names(first_rows: Rows, has_expected_names: Callable[[list[str]], bool]) -> int:
    """Return the index of the first row that `has_expected_names`, or -1 if a row with recurring names precedes it."""
    name_counts = Counter(cell for cells in first_rows for cell in set(cells) if cell)
    for index, cells in enumerate(first_rows[:MAX_TITLE_ROWS]):
        if has_expected_names(cells):
            return index
        if sum(map(bool, cells)) > 1 and any(name_counts[cell] > 1 for cell in cells):
            break
    return -1
