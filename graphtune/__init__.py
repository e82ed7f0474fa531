"""Tunes, tests and uses models of molecule pairs and mixtures, from a table of their SMILES."""

from typing import TYPE_CHECKING, Any

from graphtune.errors import InputError, RunError
from graphtune.tuner.api import compare, evaluate, load, prepare, refit, report, score, search

if TYPE_CHECKING:
    from graphtune.tuner.estimators import PairClassifier, PairRegressor

__all__ = [
    "InputError",
    "PairClassifier",
    "PairRegressor",
    "RunError",
    "compare",
    "evaluate",
    "load",
    "prepare",
    "refit",
    "report",
    "score",
    "search",
]


def __getattr__(name: str) -> Any:
    """The estimators import scikit-learn, which no command should wait for."""
    if name not in ("PairClassifier", "PairRegressor"):
        raise AttributeError(f"module 'graphtune' has no attribute {name!r}")
    from graphtune.tuner import estimators

    return getattr(estimators, name)
