"""The names that a table gives its molecules. They are only displayed: no model, split or fingerprint uses them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import compress

from graphtune.datasets.io import columns, values
from graphtune.datasets.io.cells import TableCells

MAX_NAME_LENGTH = 80
MIN_AGREEMENT = 0.7  # of the distinct (molecule, name) pairs; synonyms and shared names account for the rest
_NAME_WORDS = {"name", "names"}
_MOLECULE_WORDS = {"compound", "molecule", "mol", "drug", "chemical", "substance", "component", "solute", "solvent"}
_NEUTRAL_WORDS = {"iupac", "common", "trivial", "preferred", "generic", "of", "a", "b", "first", "second"}


def find_name_columns(
    cells: TableCells, molecule_columns: Sequence[int], used_columns: Collection[int | None]
) -> dict[int, int]:
    """Return the name column of each of `molecule_columns` that has one.

    A name column is headed as one, and its cells correspond to the molecules. If they correspond to several columns
    of molecules, the one whose header shares the most words with it is chosen.
    """
    table, name_columns = cells.table, dict[int, int]()
    words = [set(columns.split_words(column_name)) for column_name in table.header]
    molecule_words = _MOLECULE_WORDS.union(*(words[column] for column in molecule_columns)) - {"smiles"}
    for column in columns.list_other_columns(table, [*molecule_columns, *used_columns]):
        nouns = {word for word in words[column] - _NEUTRAL_WORDS if not word.isdigit()}
        if not (nouns and nouns <= molecule_words | _NAME_WORDS and values.is_categorical(table.value_counts[column])):
            continue
        shared_word_counts = Counter(
            {
                molecule_column: len(words[column] & words[molecule_column])
                for molecule_column in molecule_columns
                if _compute_agreement(cells.texts[molecule_column], cells.texts[column]) >= MIN_AGREEMENT
            }
        )
        best = shared_word_counts.most_common(2)
        if best and (len(best) == 1 or best[0][1] > best[1][1]):
            name_columns.setdefault(best[0][0], column)
    return name_columns


def select_compound_names(named_molecules: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the most frequent name of each molecule in the (molecule, name) pairs `named_molecules`."""
    counts = Counter(named_molecules)
    compound_names: dict[str, str] = {}
    for molecule, name in sorted(counts, key=lambda pair: (-counts[pair], pair)):
        if not values.is_missing(name):
            compound_names.setdefault(molecule, _shorten_name(name))
    return compound_names


def _compute_agreement(molecule_texts: Sequence[str], name_texts: Sequence[str]) -> float:
    """Return 1 if names and molecules correspond one to one, and less the more pairs either takes part in."""
    is_named = (not values.is_missing(text) for text in name_texts)
    pairs = set(compress(zip(molecule_texts, map(str.casefold, name_texts), strict=True), is_named))
    return min(len({molecule for molecule, _ in pairs}), len({name for _, name in pairs})) / max(len(pairs), 1)


def _shorten_name(name: str) -> str:
    """Return `name` on one line, without control characters, and with at most `MAX_NAME_LENGTH` characters."""
    name = " ".join("".join(character if character.isprintable() else " " for character in name).split())
    return name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 1] + "…"
