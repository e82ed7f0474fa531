"""The report's example explanations."""

from dataclasses import replace
from itertools import islice

import numpy as np

from graphtune.datasets.graphs.packed import IntArray
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.pairs.explanation.edits import enumerate_edits
from graphtune.models.pairs.model import PairModel

EXAMPLE_COUNT = 3
MIN_ATOMS, MAX_ATOMS = 6, 45


def draw_example_explanations(model: PairModel, test: Pairs, best_first: IntArray) -> list[str]:
    """Return SVGs for the earliest rows of `best_first` with distinct first molecules; if binary, positive rows."""
    if not test.spec.features.is_molecular:
        return []
    sizes = test.graphs.sizes
    is_eligible = (sizes[test.first] >= MIN_ATOMS) & (sizes[test.members].max(1) <= MAX_ATOMS)
    is_eligible &= (test.first != test.second) | test.spec.single
    if test.mixture and not any(name for _, name in test.spec.components):
        is_eligible &= (test.mixture.fractions > 0).all(
            1
        )  # without fraction columns, `explain` cannot omit a component
    if test.spec.task == "binary":
        is_eligible &= test.target == 1
    rows = best_first[is_eligible[best_first]]
    rows = rows[np.sort(np.unique(test.first[rows], return_index=True)[1])]
    editable = (row for row in rows if any(enumerate_edits(test.names[molecule]) for molecule in test.members[row]))
    return [_draw_example(model, test, row) for row in islice(editable, EXAMPLE_COUNT)]


def _draw_example(model: PairModel, test: Pairs, row: int) -> str:
    spec = test.spec
    extras = test.select_rows(np.array([row])).decode_conditions()
    conditions = {name: cell if isinstance(cell, str) else f"{cell:.6g}" for name, (cell,) in extras.items()}
    if test.mixture:
        fractions = zip(spec.components, test.mixture.fractions[row], strict=True)
        conditions |= {
            column_name: f"{100 * fraction:.6g}%" if spec.per_cent else f"{fraction:.6g}"
            for (_, column_name), fraction in fractions
            if column_name
        }
    molecules = [test.names[molecule] for molecule in test.members[row]]
    explanation = model.explain(*molecules, conditions=conditions, target=spec.target)
    return replace(explanation, roles=tuple(map(test.format_role, explanation.roles, test.members[row]))).svg()
