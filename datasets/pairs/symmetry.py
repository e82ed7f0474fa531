"""Columns that belong to one molecule of a row, which swapping the molecules would separate from it."""

from collections.abc import Sequence

from graphtune.datasets.io import columns, values
from graphtune.datasets.io.tables import Table
from graphtune.errors import InputError, quote_text

# A condition describes the whole of an unordered pair if its name has one of these words, and no side marker.
SHARED_WORDS = {"shared", "t", "temp", "temperature", "p", "pressure", "ph", "time", "humidity", "wavelength"}
_SIDE_MARKERS = {"0", "1", "2", "a", "b", "first", "second"}


def has_component_marker(table: Table, column: int, component_columns: Sequence[int]) -> bool:
    """Return whether the name of `column` has the number or letter of one of `component_columns`."""
    words = set(columns.split_words(table.header[column]))
    markers = {word for i in component_columns for word in columns.split_words(table.header[i]) if _is_marker(word)}
    return "shared" not in words and bool(words & markers)


def is_shared_condition(table: Table, column: int) -> bool:
    """Return whether `column` describes both molecules of an unordered pair."""
    words = set(columns.split_words(table.header[column]))
    is_unmarked = not words & _SIDE_MARKERS
    return "shared" in words or (
        is_unmarked and bool(words & SHARED_WORDS or values.is_categorical(table.value_counts[column]))
    )


def group_sibling_columns(table: Table, candidate_columns: Sequence[int]) -> list[list[int]]:
    """Return the groups of `candidate_columns` whose names differ only in a number or letter, as `r1` and `r2` do."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for column in candidate_columns:
        words = columns.split_words(table.header[column])
        if any(map(_is_marker, words)):
            groups.setdefault(tuple("" if _is_marker(word) else word for word in words), []).append(column)
    return [group for group in groups.values() if len(group) > 1]


def require_shared_targets(
    table: Table, target_columns: Sequence[int], molecule_columns: Sequence[int], is_mixture: bool
) -> None:
    """Raise `InputError` if one of `target_columns` is named after one of the unordered `molecule_columns`."""
    molecule_words = [set(columns.split_words(table.header[column])) for column in molecule_columns]
    markers = set.union(*molecule_words) - set.intersection(*molecule_words) - {"smiles", "smi"}
    side_markers = markers | _SIDE_MARKERS | {"12", "21"}
    marked_columns: dict[tuple[str, ...], list[int]] = {}
    for column in columns.list_other_columns(table, molecule_columns):
        words = columns.split_words(table.header[column])
        if sum(word in side_markers for word in words) == 1:
            stem = tuple("" if word in side_markers else word for word in words)
            marked_columns.setdefault(stem, []).append(column)
    for group in marked_columns.values():
        for column in (column for column in group if column in target_columns):
            column_name = table.header[column]
            words = columns.split_words(column_name)
            if "shared" not in words and (len(group) > 1 or (words[-1] in markers and _is_marker(words[-1]))):
                advice = "Give --keep-order"
                if is_mixture:
                    advice = "Read the rows as ordered pairs, with --keep-order in place of --component"
                raise InputError(
                    f"{table.name}: the target {quote_text(column_name)} may belong to one molecule, and the molecules "
                    f"of a row have no order here. {advice}. "
                    f"If it describes the whole row, rename it {quote_text('shared ' + column_name)} instead"
                )


def _is_marker(word: str) -> bool:
    return word.isdigit() or word in _SIDE_MARKERS
