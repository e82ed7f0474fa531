"""Detection of the target column, and of unused columns that explain conflicting targets."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.io import qualifiers, values
from graphtune.datasets.io.cells import TableCells
from graphtune.datasets.io.columns import (
    find_item_columns,
    format_column_list,
    format_column_names,
    is_majority,
    list_other_columns,
    sample_cells,
    split_words,
)
from graphtune.datasets.io.compound_names import find_name_columns
from graphtune.datasets.io.tables import Table, normalize_column_name
from graphtune.datasets.splits import encode_rows
from graphtune.errors import InputError, quote_text

TARGET_COLUMN_NAMES = ("target", "label", "y", "value", "class")
# Fewer conflicting rows than this, or than this fraction of all rows, count as noise.
MIN_CONFLICTS, MIN_CONFLICT_FRACTION = 6, 0.05
MAX_LABEL_SPELLINGS = 4
NEAR_COPY_CORRELATION = 0.95
_INDEX_PATTERN = re.compile(
    r"|#|(.*[ _])?(c?id[ _]?[12ab]?|index|idx|tag|row|no\.?|nr\.?)|unnamed: \d+|__index_level_\d+__", re.I
)
_REPEAT_WORDS = {"id", "rep", "replicate", "repeat", "run", "trial", "entry"}
_SOURCE_WORDS = {"source", "reference", "ref", "doi", "citation", "literature", "paper", "publication", "journal"}
_SOURCE_WORDS |= {"sources", "references", "author", "authors", "year", "pmid", "url"}
_PREDICTION_WORDS = {"predict", "predicted", "prediction", "predictions", "pred", "preds"}
_RESULT_WORDS = {*_PREDICTION_WORDS, "uncertainty", "error", "std", "sd"}
_CITATION_PATTERN = re.compile(r"\b10\.\d{4,}/|https?://|\bet al\b")


def find_target_candidates(
    cells: TableCells, molecule_columns: Sequence[int], used_columns: Collection[int | None]
) -> list[int]:
    """Return the columns named as a target, or else all possible ones. Literature sources count only if alone."""
    table = cells.table
    available_columns = [
        i
        for i in list_other_columns(table, [*molecule_columns, *used_columns])
        if not _is_index(table, i) and not _is_row_counter(table, i)
    ]
    available_columns = [
        i
        for i in available_columns
        if not (qualifiers.is_relation_column(table, i) or qualifiers.is_unit_column(table, i))
    ]
    named_columns = [
        i
        for i in available_columns
        if normalize_column_name(table.header[i]) in TARGET_COLUMN_NAMES and not _parse_unique_integers(table, i)
    ]
    compound_name_columns = find_name_columns(cells, molecule_columns, used_columns).values()
    candidates = named_columns or [
        i
        for i in available_columns
        if i not in compound_name_columns
        and (is_numeric_column(table, i) or _is_sign_column(table, i) or _is_class_column(cells, i, molecule_columns))
    ]
    return [i for i in candidates if not _is_source(table, i)] or candidates


def infer_target_column(
    cells: TableCells, molecule_columns: Sequence[int], used_columns: Collection[int | None], optional: bool
) -> int | None:
    """Return the only target candidate, or None if there is none and `optional` is true. Otherwise raise."""
    table, candidates = cells.table, find_target_candidates(cells, molecule_columns, used_columns)
    available_columns = list_other_columns(table, [*molecule_columns, *used_columns])
    if len(candidates) == 1 and not is_prediction(table, candidates[0]):
        numbers = _parse_unique_integers(table, candidates[0])
        if not numbers or max(numbers) - min(numbers) >= len(numbers):  # with no gap, they may count rows
            return candidates[0]
    if optional and not candidates:
        candidates = [i for i in available_columns if _is_label_candidate(cells, i, molecule_columns)]
        if not candidates and not any(_is_row_counter(table, i) and not _is_index(table, i) for i in available_columns):
            return None
    advice = ". If every row is a positive, give --target none" if optional else ""
    candidate_text = (
        f"Candidates: {format_column_names(table, candidates)}"
        if candidates
        else f"None of {format_column_names(table, available_columns or None)} looks like one"
    )
    raise InputError(f"{table.name}: choose the target with --target. {candidate_text}{advice}")


def require_no_hidden_condition(
    cells: TableCells,
    inputs: FloatArray,
    target: FloatArray,
    unused_columns: Sequence[int],
    is_item: Callable[[str], bool],
    get_usage_advice: Callable[[int, bool], str | None] | None = None,
) -> None:
    """Raise `InputError` if many rows conflict, and one of `unused_columns` resolves most of the conflicts.

    `inputs` and `target` have a row for each usable row. `get_usage_advice(column, is_molecule)` returns the flags
    that make the column an input, or None if it cannot be one.
    """
    table = cells.table
    candidate_columns = [column for column in unused_columns if _is_condition_candidate(table, column)]
    if not candidate_columns:
        return
    input_codes = encode_rows(inputs)
    conflicts = find_conflicting_rows(inputs, target)
    if len(conflicts) < max(MIN_CONFLICTS, MIN_CONFLICT_FRACTION * len(input_codes)):
        return
    molecule_columns = find_item_columns(table, is_item, list_other_columns(table, candidate_columns))
    conflict_count, reported_columns, advice = _count_conflicting_pairs(input_codes, target), [], []
    for column in sorted(candidate_columns, key=lambda column: (len(table.value_counts[column]), table.header[column])):
        code = {text: code for code, text in enumerate(table.value_counts[column])}
        column_codes = np.array([code[text] for text in cells.texts[column]])[cells.usable]
        if (
            2 * _count_conflicting_pairs(encode_rows(np.column_stack([input_codes, column_codes])), target)
            > conflict_count
        ):
            continue
        if _is_near_copy(cells, column, target):
            continue
        kind = (
            "another molecule"
            if column in molecule_columns
            else "numbers"
            if is_numeric_column(table, column)
            else "categories"
        )
        usage = get_usage_advice(column, column in molecule_columns) if get_usage_advice else None
        usage = usage or "It cannot be an input of this model: keep the rows of one value"
        reported_columns.append(column)
        advice.append(f"\n  {quote_text(table.header[column])} holds {kind}. {usage}")
    if advice:
        raise InputError(
            f"{table.name}: {len(conflicts):,} of {len(input_codes):,} rows repeat another with a different target, "
            f"and a column that is not used tells them apart:{''.join(advice)}\n"
            f"To go on without {'them' if len(advice) > 1 else 'it'}, "
            f"give --ignore {format_column_list(table, reported_columns)}"
        )


def _is_near_copy(cells: TableCells, column: int, target: FloatArray) -> bool:
    """Return whether `column` restates a column of `target`. A condition has far fewer distinct values."""
    numbers = qualifiers.parse_distinct_numbers(cells.table, column)
    column_values = np.array([numbers.get(text, np.nan) for text in cells.texts[column]])[cells.usable]
    for target_values in np.atleast_2d(target.T):
        has_both = ~np.isnan(column_values + target_values)
        x, y = column_values[has_both], target_values[has_both]
        x_count, y_count = len(np.unique(x)), len(np.unique(y))
        if min(x_count, y_count) > 1 and 2 * x_count > y_count and abs(np.corrcoef(x, y)[0, 1]) > NEAR_COPY_CORRELATION:
            return True
    return False


def has_several_labels(inputs: FloatArray, target: FloatArray) -> bool:
    """Return whether over a third of the rows have the `inputs` of another row and a different `target`."""
    return 3 * len(find_conflicting_rows(inputs, target)) > len(target)


def require_single_label(name: str, inputs: FloatArray, target: FloatArray) -> None:
    if has_several_labels(inputs, target):
        count = len(find_conflicting_rows(inputs, target))
        raise InputError(
            f"{name}: {count:,} of {len(target):,} rows repeat another with a different class. Several labels for one "
            "example are not supported: search each label as a yes-or-no target, or keep one class each. "
            "If each example has one true class, give --task multiclass"
        )


def find_conflicting_rows(inputs: FloatArray, target: FloatArray) -> IntArray:
    """Return the indices of the rows whose `inputs` recur with another `target`. NaN never conflicts."""
    input_codes, has_conflict = encode_rows(inputs), np.zeros(len(inputs), bool)
    for labelled_rows, target_codes in _iterate_target_codes(target):
        distinct = np.unique(input_codes[labelled_rows] * len(input_codes) + target_codes) // max(len(input_codes), 1)
        has_conflict[labelled_rows] |= np.bincount(distinct)[input_codes[labelled_rows]] > 1
    return np.flatnonzero(has_conflict)


def _iterate_target_codes(target: FloatArray) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield, for each column of `target`, the indices of its labelled rows and the codes of their values."""
    for column in np.atleast_2d(target.T):
        labelled_rows = np.flatnonzero(~np.isnan(column))
        yield labelled_rows, encode_rows(column[labelled_rows])


def _count_conflicting_pairs(input_codes: IntArray, target: FloatArray) -> int:
    """Count the ordered row pairs with equal `input_codes` and different values, over all columns of `target`."""

    def count_equal_pairs(*columns: IntArray) -> int:
        return int((np.bincount(encode_rows(np.column_stack(columns))) ** 2).sum())

    return sum(
        count_equal_pairs(input_codes[labelled_rows]) - count_equal_pairs(input_codes[labelled_rows], target_codes)
        for labelled_rows, target_codes in _iterate_target_codes(target)
    )


def is_prediction(table: Table, column: int) -> bool:
    """Return whether `column` is named as a model's output."""
    return not _PREDICTION_WORDS.isdisjoint(split_words(table.header[column]))


def _is_source(table: Table, column: int) -> bool:
    """Return whether all words in the name of `column` denote a literature source, unlike `reference logS`."""
    return _SOURCE_WORDS.issuperset(split_words(table.header[column]) or [""])


def _is_index(table: Table, column: int) -> bool:
    """Return whether `column` is named as a row index or id, and has no decimals, unlike a refractive index."""
    has_index_name = _INDEX_PATTERN.fullmatch(table.header[column]) is not None
    has_index_name = has_index_name and not values.are_binary_labels(table.value_counts[column])
    return has_index_name and not any(
        re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", text) for text in table.value_counts[column]
    )


def _parse_unique_integers(table: Table, column: int) -> list[int]:
    """Return the cells of `column` if they are distinct non-negative integers, and otherwise an empty list."""
    counts = table.value_counts[column]
    unique = len(counts) == counts.total() and all(re.fullmatch(r"\d{1,18}([.,]0+)?", text) for text in counts)
    return [int(values.parse_class_name(text)) for text in counts] if unique else []


def _is_row_counter(table: Table, column: int) -> bool:
    """Return whether `column` has distinct integers that are nearly consecutive from 0, or are named as ids."""
    numbers = _parse_unique_integers(table, column)
    return bool(numbers) and (max(numbers) <= 2 * len(numbers) or "id" in split_words(table.header[column]))


def is_numeric_column(table: Table, column: int) -> bool:
    return is_majority(
        lambda cell: values.is_quantity(cell) or values.is_boolean(cell), sample_cells(table.value_counts[column])
    )


def _is_categorical_column(table: Table, column: int) -> bool:
    """Return whether `column` has repeated values other than split names."""
    counts = {text: count for text, count in table.value_counts[column].items() if not values.is_missing(text)}
    return 1 < len(counts) <= sum(counts.values()) // 2 and not all(map(values.is_split, counts))


def _is_sign_column(table: Table, column: int) -> bool:
    counts = table.value_counts[column]
    return "+" in counts and "" not in counts and values.are_binary_labels(counts)


def _is_class_column(cells: TableCells, column: int, molecule_columns: Sequence[int]) -> bool:
    """Return whether `column` is categorical, and does not merely name one of `molecule_columns`."""
    return _is_categorical_column(cells.table, column) and not _is_molecule_name_column(cells, column, molecule_columns)


def _is_molecule_name_column(cells: TableCells, column: int, molecule_columns: Sequence[int]) -> bool:
    """Return whether the cells of `column` correspond one to one with those of one of `molecule_columns`."""

    def is_bijection(molecule_column: int) -> bool:
        distinct_pairs = {
            pair for pair in zip(cells.texts[molecule_column], cells.texts[column], strict=True) if pair[1]
        }
        return (
            len(distinct_pairs)
            == len({molecule for molecule, _ in distinct_pairs})
            == len({name for _, name in distinct_pairs})
        )

    return len(molecule_columns) > 1 and any(map(is_bijection, molecule_columns))


def _is_label_candidate(cells: TableCells, column: int, molecule_columns: Sequence[int]) -> bool:
    """Return whether `column` divides the rows into a few groups, with blank cells counted as a group."""
    counts = cells.table.value_counts[column]
    if not 1 < len(counts) <= min(MAX_LABEL_SPELLINGS, counts.total() // 2) or all(map(values.is_split, counts)):
        return False
    return "" in counts or not _is_molecule_name_column(cells, column, molecule_columns)


def _is_condition_candidate(table: Table, column: int) -> bool:
    """Return whether `column` is numeric or categorical, and no counter, source, prediction or error bar."""
    if _is_index(table, column) or _is_row_counter(table, column):
        return False
    if qualifiers.is_relation_column(table, column):
        return False
    name_words = split_words(table.header[column])
    if (_SOURCE_WORDS | _RESULT_WORDS).intersection(name_words) or _REPEAT_WORDS.intersection(name_words[-1:]):
        return False
    has_citations = is_majority(_CITATION_PATTERN.search, sample_cells(table.value_counts[column]))
    return not has_citations and (is_numeric_column(table, column) or _is_categorical_column(table, column))
