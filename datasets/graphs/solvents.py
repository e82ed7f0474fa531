"""Common solvents by name, from `solvents.yaml`. A caller looks a text up only if it is not a valid SMILES."""

import re
import unicodedata
from collections.abc import Collection
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from graphtune.errors import InputError, quote_text

MAX_NAME_LENGTH = 60
MAX_NAME_PARTS = 6  # between commas
MAX_SUGGESTIONS = 3
MIN_SIMILARITY = 0.65
_IGNORED_CHARACTERS = re.compile(r"[\s,_'\u2010-\u2015\u2019\u2032\u2212-]")
_NAME_LETTER = re.compile("[adeghjkmqt-z]", re.IGNORECASE)  # a SMILES has these only between brackets


class _SolventIndex(NamedTuple):
    """The keys of `names`, `smiles` and `candidates` are results of `_normalize_name`."""

    names: dict[str, str]  # as they are written
    smiles: dict[str, str]
    candidates: dict[str, list[str]]  # of each ambiguous name
    smiles_abbreviations: dict[str, str]
    first_words: set[str]


def is_solvent_name(text: str) -> bool:
    """Return whether `text` is a listed name, which may be ambiguous. No such name is a valid SMILES."""
    return _normalize_name(text) in _load_index().names


def begins_solvent_name(word: str) -> bool:
    """Return whether `word` is a listed name, or the first word of one."""
    return _normalize_name(word) in _load_index().first_words


def get_solvent_smiles(text: str) -> str | None:
    """Return the SMILES of the solvent `text`, or None if the name is unknown or ambiguous."""
    return _load_index().smiles.get(_normalize_name(text))


def resolve_solvent_name(text: str) -> str:
    """Return the SMILES of `text` if it is a solvent name, and otherwise `text`."""
    return get_solvent_smiles(text) or text


def describe_unresolved_name(text: str) -> str | None:
    """Return an error message with what the non-SMILES `text` may mean, or None if it resembles no name."""
    index, key = _load_index(), _normalize_name(text)
    if candidates := index.candidates.get(key):
        return f"{quote_text(text)} is ambiguous: it may be {' or '.join(candidates)}. Give one name, or a SMILES"
    if abbreviated_name := index.smiles_abbreviations.get(text.upper()):
        return f"{quote_text(text)} is not a SMILES. For {abbreviated_name}, write the name in full"
    if len(text) > MAX_NAME_LENGTH or "[" in text or not _NAME_LETTER.search(text):
        return None
    nearest_keys = get_close_matches(key, index.smiles, n=3 * MAX_SUGGESTIONS, cutoff=MIN_SIMILARITY)
    name_by_smiles: dict[str, str] = {}
    for nearest_key in nearest_keys:
        name_by_smiles.setdefault(index.smiles[nearest_key], index.names[nearest_key])
    if not name_by_smiles:
        return None
    suggestions = ", ".join(map(quote_text, list(name_by_smiles.values())[:MAX_SUGGESTIONS]))
    return (
        f"{quote_text(text)} is not a SMILES or a known solvent name. The nearest names are {suggestions}. "
        "Give any other molecule as a SMILES"
    )


def are_solvent_names(texts: Collection[str]) -> bool:
    """Return whether at least half of the distinct, non-empty `texts` are listed names."""
    return 2 * sum(map(is_solvent_name, texts)) >= sum(map(bool, texts)) > 0


def find_smiles_abbreviations(texts: Collection[str]) -> list[str]:
    """Return those of `texts` that abbreviate a solvent and are also valid SMILES, such as PC."""
    return [abbreviation for abbreviation in _load_index().smiles_abbreviations if abbreviation in texts]


def make_abbreviation_error(abbreviation: str, location: str) -> InputError:
    """Return the error for a result of `find_smiles_abbreviations` among solvent names."""
    name = _load_index().smiles_abbreviations[abbreviation]
    return InputError(
        f"{location}: {quote_text(abbreviation)} is ambiguous among solvent names, since it is also a SMILES. "
        f"Write {quote_text(name)}, or {quote_text('-'.join(abbreviation))} for the molecule with that SMILES"
    )


def split_molecule_list(text: str) -> list[str]:
    """Split `text` at each comma that is not part of a solvent name, as the one in 1,4-dioxane is."""
    names, parts, entries, start = _load_index().names, text.split(","), [], 0
    while start < len(parts):
        ends = range(min(start + MAX_NAME_PARTS, len(parts)), start + 1, -1)
        end = next((end for end in ends if "," in names.get(_normalize_name("".join(parts[start:end])), "")), start + 1)
        entries.append(",".join(parts[start:end]))
        start = end
    return entries


def _normalize_name(text: str) -> str:
    return _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKC", text).casefold())


@cache
def _load_index() -> _SolventIndex:
    content = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), yaml.CSafeLoader)
    smiles_by_name = {name: smiles for smiles, names in content["solvents"].items() for name in names}
    names = [*smiles_by_name, *content["ambiguous"]]
    return _SolventIndex(
        {_normalize_name(name): name for name in names},
        {_normalize_name(name): smiles for name, smiles in smiles_by_name.items()},
        {_normalize_name(name): candidates for name, candidates in content["ambiguous"].items()},
        content["smiles_abbreviations"],
        {_normalize_name(part) for name in names for part in (name, name.split()[0])},
    )
