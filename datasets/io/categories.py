"""Which spellings name the same class or category. Case is ignored, except in SMILES."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from graphtune.datasets.io import values

BLANK_CATEGORY = ""


def are_smiles(names: Collection[str]) -> bool:
    """Return whether most of the distinct `names` are SMILES."""
    filled_names = [name for name in names if name]
    smiles_count = sum(not values.is_boolean(name) and _canonicalize_smiles(name) is not None for name in filled_names)
    return 2 * smiles_count > len(filled_names)


def normalize_category(name: str, as_smiles: bool) -> str:
    """Return a key that all spellings of `name` share: with `as_smiles`, its canonical SMILES if it has one."""
    return (_canonicalize_smiles(name) if as_smiles and name else None) or name.casefold()


def parse_category(text: str, allow_blank: bool) -> str:
    """Return the name in `text`. A missing value is `BLANK_CATEGORY` if `allow_blank`, and otherwise an error."""
    return BLANK_CATEGORY if allow_blank and values.is_missing(text) else values.parse_class_name(text)


class CategoryIndex:
    """Maps a cell to its index in `names`."""

    def __init__(self, names: Sequence[str], as_smiles: bool) -> None:
        self._as_smiles = as_smiles
        self._index_by_name = {name: index for index, name in enumerate(names)}
        self._index_by_key = {normalize_category(name, as_smiles): index for index, name in enumerate(names)}

    def get_index(self, text: str, default: int = -1) -> int:
        """Return `default` if `text` is none of the names."""
        name = parse_category(text, allow_blank=BLANK_CATEGORY in self._index_by_name)
        if name in self._index_by_name:
            return self._index_by_name[name]
        return self._index_by_key.get(normalize_category(name, self._as_smiles), default)


@lru_cache(maxsize=4096)
def _canonicalize_smiles(text: str) -> str | None:
    from graphtune.datasets.graphs.molecules import try_canonicalise_smiles

    return try_canonicalise_smiles(text)
