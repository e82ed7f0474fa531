"""The data of an explanation."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphtune.datasets.config import Task, Transform
from graphtune.models.pairs.explanation.gate import GATE_SCOPE_NOTE, UNSHADED_REASONS

GateScores = Sequence[float | None]  # from 0 to 1 per atom of the input SMILES; None where there is no gate


@dataclass(frozen=True)
class Effect:
    """What a group of atoms adds to the prediction, on the scale that the model learns or in log-odds."""

    molecule: str  # its `format_molecule_position`
    atoms: list[int]  # indices in the input SMILES
    edited: str  # the molecule without the group
    effect: float
    disagreement: float  # the standard deviation of the effect over the model's members
    clear: bool  # whether the effect is larger than that, or all members give it the same sign
    groups: int  # more than 1 where all groups of one type were removed at once


@dataclass(frozen=True, kw_only=True)
class PairExplanation:
    """One pair or mixture. The fields from `prediction` to `warning` are what `predict` gives for it."""

    smiles: tuple[str, ...]
    prediction: float | str
    lower: float | None = None
    upper: float | None = None
    probability: float | None = None
    novelty: str
    warning: str
    reference: float  # the prediction, with the weights and calibration that the edited molecules get
    effects: list[Effect]  # the largest first
    first: GateScores
    second: GateScores
    gates: list[str]  # per side: "working", "dead", "unchecked" or "absent"
    transform: Transform | None = None  # the scale of `reference` and `effects`, if not the table's units


@dataclass(frozen=True, kw_only=True)
class ExplanationData:
    target: str
    task: Task
    roles: tuple[str, ...]  # of each molecule of a pair or mixture
    conditions: dict[str, str]
    notes: list[str]
    pairs: list[PairExplanation]
    gate: bool  # whether the picture shows the gate's scores in place of the effects

    def collect_notes(self) -> list[str]:
        """Return the caveats to display with the explanation."""
        if not self.gate:
            return self.notes
        unshaded = [
            f"The {format_molecule_position(index)} molecule is not shaded: {UNSHADED_REASONS[state]}."
            for index, state in enumerate(self.pairs[0].gates)
            if state != "working"
        ]
        return [*self.notes, GATE_SCOPE_NOTE, *unshaded]


def format_molecule_position(index: int) -> str:
    """Return the name of the molecule at `index` in its pair or mixture."""
    return ("first", "second")[index] if index < 2 else f"component {index + 1}"
