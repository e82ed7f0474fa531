"""Which atoms get which colour and label, and the legend that says what they mean."""

from typing import NamedTuple

import numpy as np

from graphtune.datasets.transforms import apply_transform
from graphtune.models.pairs.explanation.gate import GATE_SCOPE_NOTE, UNSHADED_REASONS
from graphtune.models.pairs.explanation.records import (
    Effect,
    ExplanationData,
    PairExplanation,
    format_molecule_position,
)
from graphtune.models.pairs.explanation.structure import Highlight
from graphtune.models.pairs.learners.contract import MIN_GATE_RANGE

# Blue and orange stay apart in every common kind of colour blindness, and both are light enough for black letters.
BLUE, WHITE, ORANGE = (67, 147, 220), (255, 255, 255), (245, 130, 32)
MAX_LABELS = 4  # on one molecule
MIN_EFFECT_FRACTION = 0.03  # of the scale
REDUNDANCY_FACTOR = 1.5  # groups are shown together if they have this many times the sum of their single effects
FULL_GATE_CONTRAST = 0.25  # a smaller range of the gate's scores is drawn paler, so that it does not look decisive


class Shading(NamedTuple):
    highlights: list[Highlight]
    note: str = ""


class Legend(NamedTuple):
    colours: tuple[str, ...]
    ticks: tuple[str, ...]  # one for each colour
    end_labels: tuple[str, str]  # what the two ends mean
    sentences: list[str]


class EffectShader:
    def __init__(self, explanation: ExplanationData) -> None:
        self.explanation, pairs = explanation, explanation.pairs
        effects = [
            effect
            for pair in pairs
            for molecule_index in range(len(pair.smiles))
            for effect in _select_displayed_effects(pair, molecule_index)
        ]
        # Effects that are all small relative to the prediction interval stay pale.
        self.transform = pairs[0].transform
        intervals = [np.array([pair.lower, pair.upper]) for pair in pairs if None not in (pair.lower, pair.upper)]
        errors = [float(np.ptp(apply_transform(self.transform, interval))) / 2 for interval in intervals]
        min_limit = min(errors, default=0) if explanation.task == "regression" else 1
        self.limit = max([min_limit, *(abs(effect.effect) for effect in effects if effect.clear)]) or 1
        self.decimals = max(0, 2 - int(np.floor(np.log10(2 * self.limit))))
        self.title = f"What each group of atoms adds to the predicted {explanation.target}"

    def compute_shading(self, pair: PairExplanation, molecule_index: int) -> Shading:
        # The first molecule has the same groups labelled with every partner, so that its rows can be compared.
        compared = [pair] if molecule_index else self.explanation.pairs
        shaded = [
            effect
            for other in compared
            for effect in _select_displayed_effects(other, molecule_index)
            if self._is_shaded(effect)
        ]
        largest = dict.fromkeys(tuple(effect.atoms) for effect in sorted(shaded, key=lambda item: -abs(item.effect)))
        labelled = {atom for atoms in list(largest)[:MAX_LABELS] for atom in atoms}
        highlights = [
            Highlight(
                effect.atoms,
                _interpolate_colour(effect.effect / self.limit) if self._is_shaded(effect) else None,
                self._format_label(effect) if labelled & set(effect.atoms) else "",
            )
            for effect in _select_displayed_effects(pair, molecule_index)
        ]
        if not highlights:
            return Shading([], "no group to edit out")
        return Shading(
            highlights, "" if any(highlight.colour for highlight in highlights) else "no group has a clear effect"
        )

    def build_legend(self) -> Legend:
        quantity = {
            "regression": f"{self.transform} of the prediction"
            if self.transform
            else "the prediction, in the target's units",
            "binary": "the log-odds of a positive",
            "multiclass": "the log-odds of the predicted class",
        }[self.explanation.task]
        return Legend(
            (_interpolate_colour(-1), _interpolate_colour(0), _interpolate_colour(1)),
            (self._format_number(-self.limit), "0", self._format_number(self.limit)),
            ("the group lowers it", "the group raises it"),
            [
                f"An effect is what a group adds to {quantity}, compared with hydrogen or carbon in its place. "
                "A group is not shaded if its effect is small, or if the model's members disagree about it."
            ],
        )

    def _is_shaded(self, effect: Effect) -> bool:
        return effect.clear and abs(effect.effect) >= MIN_EFFECT_FRACTION * self.limit

    def _format_label(self, effect: Effect) -> str:
        number = self._format_number(effect.effect)
        return number if effect.groups == 1 else f"{number} ({effect.groups} together)"

    def _format_number(self, value: float) -> str:
        return f"{value:+z.{self.decimals}f}".replace("-", "\N{MINUS SIGN}")


class GateShader:
    title = "The atoms that the CGIB network's gate keeps"

    def __init__(self, explanation: ExplanationData) -> None:
        self.explanation = explanation

    def compute_shading(self, pair: PairExplanation, molecule_index: int) -> Shading:
        if pair.gates[molecule_index] != "working":
            return Shading([], f"not shaded: {UNSHADED_REASONS[pair.gates[molecule_index]]}")
        scores = np.array(pair.second if molecule_index else pair.first)
        # The first molecule has one scale for all partners, so that its rows can be compared.
        scale = scores if molecule_index else np.array([other.first for other in self.explanation.pairs])
        low, high = scale.min(), scale.max()
        if high - low < MIN_GATE_RANGE:
            return Shading([], f"not shaded: every atom scores {high:.2f}")
        shades = (scores - low) / max(high - low, FULL_GATE_CONTRAST)
        highlights = [Highlight([atom], _interpolate_colour(shade)) for atom, shade in enumerate(shades)]
        return Shading(highlights, f"scores from {low:.2f} (palest) to {high:.2f} (darkest)")

    def build_legend(self) -> Legend:
        return Legend(
            (_interpolate_colour(0), _interpolate_colour(1)),
            ("", ""),
            ("less often kept", "more often kept"),
            [GATE_SCOPE_NOTE],
        )


def _select_displayed_effects(pair: PairExplanation, molecule_index: int) -> list[Effect]:
    """Return one molecule's single-group effects, with redundant groups replaced by their joint effect."""
    effects = [effect for effect in pair.effects if effect.molecule == format_molecule_position(molecule_index)]
    displayed = [effect for effect in effects if effect.groups == 1]
    for joint in (effect for effect in effects if effect.groups > 1 and effect.clear):
        parts = [effect for effect in displayed if set(effect.atoms) <= set(joint.atoms)]
        if abs(joint.effect) > REDUNDANCY_FACTOR * sum(abs(part.effect) for part in parts):
            displayed = [joint, *(effect for effect in displayed if effect not in parts)]
    return displayed


def _interpolate_colour(value: float) -> str:
    """Map `value` to blue at -1, white at 0 and orange at 1."""
    channels = (round(np.interp(value, (-1, 0, 1), stops)) for stops in zip(BLUE, WHITE, ORANGE, strict=True))
    return "#" + bytes(channels).hex()
