"""Censored measurements: a cell such as `>1`, or a number beside a relation column that holds `>`.

`attach_relations` rewrites the second form as the first, so `parse_bound` is the only parser of either.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

_RELATION = re.compile(r"[<>]{1,2}=?|[\u2264\u2265]")
_EQUALITIES = {"", "=", "==", "~", "\u2248"}
RELATION_SYMBOLS = {-1: "<", 0: "=", 1: ">"}  # by `Pairs.censoring`
_QUOTES = "'\""  # ChEMBL exports a relation as '>'


class Bound(NamedTuple):
    is_lower: bool  # whether the true value is above `limit_text`
    limit_text: str


def parse_bound(text: str) -> Bound | None:
    """Return the bound that `text` states, or None if `text` does not start with an inequality."""
    match = _RELATION.match(text)
    return Bound(text[0] in ">\u2265", text[match.end() :].lstrip()) if match else None


def strip_relation(text: str) -> str:
    """Return the limit of the bound `text`, or `text` itself if it is no bound."""
    return bound.limit_text if (bound := parse_bound(text)) else text


def get_censoring(text: str) -> int:
    """Return +1 if `text` is a lower bound, -1 if it is an upper bound, and otherwise 0."""
    bound = parse_bound(text)
    return 0 if bound is None else 1 if bound.is_lower else -1


def are_relations(texts: Collection[str]) -> bool:
    """Return whether `texts`, the distinct non-missing cells of a column, are all relation symbols."""
    symbols = (text.strip(_QUOTES) for text in texts)
    return bool(texts) and all(symbol in _EQUALITIES or _RELATION.fullmatch(symbol) for symbol in symbols)


def attach_relations(texts: Sequence[str], relations: Sequence[str]) -> list[str]:
    """Prefix each non-empty cell of `texts` with its entry in `relations`, if that is an inequality."""
    symbols = (relation.strip(_QUOTES) for relation in relations)
    return [
        symbol + text if text and parse_bound(symbol) and not parse_bound(text) else text
        for text, symbol in zip(texts, symbols, strict=True)
    ]
