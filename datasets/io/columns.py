"""Detection of a table's molecule columns. The result does not depend on the row order."""

import csv
import io
import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np

from graphtune.datasets.graphs.featuriser import Featuriser
from graphtune.datasets.graphs.solvents import describe_unresolved_name, is_solvent_name
from graphtune.datasets.io import values
from graphtune.datasets.io.solvent_columns import check_solvent_names, is_label_column
from graphtune.datasets.io.tables import Table, normalize_column_name
from graphtune.errors import InputError, quote_text

SIDES = ("first", "second")
SINGLE_COLUMN_NAMES = ("smiles", "molecule", "id")
PAIR_COLUMN_NAMES = (*SIDES, "smiles_1", "smiles_2")
SAMPLE_SIZE = 60
_SYNONYMS = {"solute": ("chromophore", "dye"), "chromophore": ("solute", "dye")}


def make_item_predicate(featuriser: Featuriser) -> Callable[[str], bool]:
    return lru_cache(maxsize=4096)(featuriser.is_identifier)


def split_words(column_name: str) -> list[str]:
    """Split `column_name` into lower-case words: `PairID_2` gives pair, id and 2."""
    return re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z][A-Za-z])", " ", column_name).casefold())


def get_column_index(table: Table, column_name: str) -> int:
    """Return the index of `column_name`, ignoring case and punctuation unless several columns then match."""
    matches = [
        i for i, name in enumerate(table.header) if normalize_column_name(name) == normalize_column_name(column_name)
    ]
    if len(matches) > 1:
        matches = [i for i in matches if table.header[i] == column_name] or matches
    if not matches:
        raise InputError(f"{table.name} has no column {quote_text(column_name)}. It has {format_column_names(table)}")
    if len(matches) > 1:
        column_numbers = " and ".join(str(i + 1) for i in matches)
        raise InputError(
            f"{table.name}: columns {column_numbers} are both headed {quote_text(column_name)}. Rename one"
        )
    return matches[0]


def find_listed_columns(table: Table, arguments: Iterable[str]) -> list[int]:
    """Return the columns that `arguments` name. Each is a column name, or else a comma-separated list of them."""
    column_names = []
    for argument in arguments:
        is_list = "," in argument and find_column(table, [argument]) is None
        column_names += (
            next(csv.reader([" ".join(argument.splitlines())], skipinitialspace=True)) if is_list else [argument]
        )
    return [get_column_index(table, column_name) for column_name in column_names]


def format_column_list(table: Table, selected_columns: Sequence[int]) -> str:
    """Return the shell argument that `find_listed_columns` resolves to `selected_columns`."""
    column_names = [table.header[column] for column in selected_columns]
    csv.writer(line := io.StringIO(), lineterminator="").writerow(column_names)
    return shlex.quote(line.getvalue() if len(column_names) > 1 else column_names[0])


def find_column(table: Table, column_names: Iterable[str], used_columns: Collection[int | None] = ()) -> int | None:
    """Return the index of the first of `column_names` that `table` has outside `used_columns`, or None."""
    available_names = {
        normalize_column_name(table.header[column]) for column in list_other_columns(table, used_columns)
    }
    return next(
        (
            get_column_index(table, column_name)
            for column_name in column_names
            if normalize_column_name(column_name) in available_names
        ),
        None,
    )


def format_column_names(table: Table, columns: Iterable[int] | None = None) -> str:
    selected_columns = range(len(table.header)) if columns is None else columns
    return ", ".join(quote_text(table.header[i]) for i in list(selected_columns)[:20]) or "none"


def list_other_columns(table: Table, used_columns: Collection[int | None]) -> list[int]:
    return [column for column in range(len(table.header)) if column not in used_columns]


def sample_cells(counts: Counter[str]) -> list[str]:
    """Return `SAMPLE_SIZE` evenly spaced quantiles of the non-missing cells in `counts`."""
    texts = sorted(text for text in counts if not values.is_missing(text))
    if not texts:
        return []
    cumulative_counts = np.cumsum([counts[text] for text in texts])
    return [
        texts[i]
        for i in np.searchsorted(
            cumulative_counts, (np.arange(SAMPLE_SIZE) + 0.5) / SAMPLE_SIZE * cumulative_counts[-1]
        )
    ]


def is_majority(predicate: Callable[[str], object], cells: Sequence[str]) -> bool:
    return 2 * sum(bool(predicate(cell)) for cell in cells) > len(cells)


def find_item_columns(
    table: Table, is_item: Callable[[str], bool], used_columns: Collection[int | None] = ()
) -> list[int]:
    def are_items(cells: list[str]) -> bool:
        are_booleans = all(map(values.is_boolean, cells)) and not all(map(is_item, cells))
        return is_majority(is_item, cells) and not are_booleans

    return [
        column
        for column in list_other_columns(table, used_columns)
        if are_items(sample_cells(table.value_counts[column]))
    ]


def find_molecule_columns(
    table: Table, is_item: Callable[[str], bool], used_columns: Collection[int | None], required_count: int = 2
) -> list[int]:
    """Return the item columns, and if there are fewer than `required_count`, also the columns of solvent names.

    A column that only names the molecules of a column of SMILES is never returned.
    """
    item_columns = find_item_columns(table, is_item, used_columns)
    if len(item_columns) >= required_count:
        return item_columns
    smiles_columns = find_item_columns(table, is_item)
    name_columns = [
        column
        for column in find_item_columns(table, lambda text: is_solvent_name(text) or is_item(text), used_columns)
        if column not in item_columns and not any(is_label_column(table, column, other) for other in smiles_columns)
    ]
    return sorted([*item_columns, *name_columns])


def select_item_column(
    table: Table,
    is_item: Callable[[str], bool],
    selected_name: str | None,
    column_names: Sequence[str],
    used_columns: Collection[int | None] = (),
) -> int:
    """Return the molecule column of a single-molecule table: `selected_name`, or else the detected one."""
    column = (
        _detect_item_column(table, is_item, column_names, used_columns)
        if selected_name is None
        else get_column_index(table, selected_name)
    )
    check_solvent_names(table, [column], is_item)
    return column


def _detect_item_column(
    table: Table, is_item: Callable[[str], bool], column_names: Sequence[str], used_columns: Collection[int | None]
) -> int:
    column_names = [*column_names, "first", "smiles_1"]
    named_columns = _match_column_names(table, list_other_columns(table, used_columns), column_names)
    # A column of mostly bad molecules is identified by its name. Solvent names take precedence only over ids.
    is_named = any("id" not in split_words(table.header[column]) for column in named_columns)
    item_columns = find_molecule_columns(table, is_item, used_columns, required_count=0 if is_named else 1)
    candidates = _match_column_names(table, item_columns, column_names) or item_columns or named_columns
    if len(candidates) != 1:
        advice = "" if item_columns else _explain_missing_molecules(table, is_item, used_columns)
        candidate_names = format_column_names(table, candidates or None)
        raise InputError(f"{table.name}: choose the molecule column with --first, from {candidate_names}{advice}")
    return candidates[0]


def select_pair_columns(
    table: Table,
    is_item: Callable[[str], bool],
    selected_names: Sequence[str | None],
    roles: Sequence[Sequence[str]],
    used_columns: Collection[int | None],
    get_mixture_advice: Callable[[], str] | None = None,
) -> tuple[tuple[int, int], bool]:
    """Return the two molecule columns, and whether flags or column names determine their order.

    `selected_names` are the values of --first and --second, and `roles` has the accepted column names of each side.
    `get_mixture_advice` extends the error message for a table with more than two molecule columns.
    """

    def format_mixture_advice() -> str:
        return (
            f". {get_mixture_advice()}"
            if get_mixture_advice and len(item_columns) + sum(map(bool, selected_names)) > 2
            else ""
        )

    sides = [None if column_name is None else get_column_index(table, column_name) for column_name in selected_names]
    item_columns = (
        find_molecule_columns(table, is_item, [*used_columns, *sides], sides.count(None)) if None in sides else []
    )
    for side, names in enumerate(roles):
        if sides[side] is None:
            accepted_names = [*names, *(synonym for name in names for synonym in _SYNONYMS.get(name, ())), SIDES[side]]
            candidates = _match_column_names(
                table, [column for column in item_columns if column not in sides], accepted_names
            )
            if len(candidates) > 1:
                raise InputError(
                    f"{table.name}: {format_column_names(table, candidates)} name the same molecule. "
                    f"Choose with --{SIDES[side]}{format_mixture_advice()}"
                )
            sides[side] = next(iter(candidates), None)
    unassigned_columns = [column for column in item_columns if column not in sides]
    numbered_columns = [
        column for column in item_columns if re.fullmatch(r"smiles\d+", normalize_column_name(table.header[column]))
    ]
    is_ordered_by_number = (
        None in sides
        and len(numbered_columns) == 2
        and not any(selected_names)
        and set(sides) <= {None, *numbered_columns}
    )
    if is_ordered_by_number:
        sides, unassigned_columns = [None, None], numbered_columns
    if None in sides and sides.count(None) != len(unassigned_columns):
        candidates = [column for column in sides if column is not None] + unassigned_columns
        advice = f"Choose two with --first and --second{format_mixture_advice()}"
        if len(candidates) < 2:
            explanation = _explain_missing_molecules(table, is_item, [*used_columns, *candidates])
            advice = f"Its columns are {format_column_names(table)}{explanation}"
        raise InputError(
            f"{table.name}: a pair needs two molecule columns, found {format_column_names(table, candidates)}. {advice}"
        )
    remaining = iter(sort_columns(table, unassigned_columns))
    first, second = (next(remaining) if side is None else side for side in sides)
    if first == second:
        raise InputError("--first and --second name the same column")
    check_solvent_names(table, (first, second), is_item)
    return (first, second), is_ordered_by_number or sides != [None, None]


def _match_column_names(table: Table, candidates: Sequence[int], names: Sequence[str]) -> list[int]:
    """Return the `candidates` named as the earliest of `names`, or else those whose name has it as a word."""
    match_lists = [
        [i for i in candidates if normalize_column_name(table.header[i]) == normalize_column_name(name)]
        for name in names
    ]
    match_lists += [
        [i for i in candidates if normalize_column_name(table.header[i]).replace("smiles", "") == name]
        for name in names
    ]
    match_lists += [[i for i in candidates if name in split_words(table.header[i])] for name in names]
    return next(filter(None, match_lists), [])


def sort_columns(table: Table, columns: list[int]) -> list[int]:
    """Sort `columns` by name if they differ only in a number or letter (drug_a, drug_b); else keep their order."""
    words_by_column = {i: split_words(table.header[i]) for i in columns}
    stems = {tuple(word for word in words_by_column[i] if not word.isdigit() and len(word) > 1) for i in columns}
    return sorted(columns, key=lambda i: [word.zfill(9) for word in words_by_column[i]]) if len(stems) == 1 else columns


def _explain_missing_molecules(
    table: Table, is_item: Callable[[str], bool], used_columns: Collection[int | None]
) -> str:
    def is_joined(cell: str) -> bool:
        parts = re.split(r"[_;,|>~\s]+", cell)
        return len(parts) == 2 and all(map(is_item, parts))

    def is_unknown_name(cell: str) -> bool:
        return bool(re.search("[A-Za-z]{2}", cell)) and not (is_item(cell) or is_solvent_name(cell))

    reasons = ""
    for column in list_other_columns(table, used_columns):
        cells, column_name = sample_cells(table.value_counts[column]), quote_text(table.header[column])
        if is_majority(is_joined, cells):
            reasons += (
                f". {column_name} holds joined pairs, such as {quote_text(cells[0])}: give each molecule its own column"
            )
        elif is_majority(is_unknown_name, cells):
            name = next(filter(is_unknown_name, cells))
            advice = describe_unresolved_name(name) or "a molecule needs its SMILES, unless it is a common solvent"
            reasons += f". {column_name} holds names, such as {quote_text(name)}: {advice}"
    return reasons
