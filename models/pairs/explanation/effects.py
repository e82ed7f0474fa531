"""What each group of atoms adds to a saved model's prediction: edit it out, and predict again."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.pairs.novelty import NOVELTY_LEVELS
from graphtune.datasets.pairs.prediction_input import PredictionInput
from graphtune.errors import InputError
from graphtune.models.device import use_single_thread
from graphtune.models.pairs.blend import blend_outputs, compute_weighted_moments
from graphtune.models.pairs.explanation.edits import enumerate_edits
from graphtune.models.pairs.explanation.records import Effect, format_molecule_position
from graphtune.models.pairs.predictor import PairPredictor

SmilesTuple = tuple[str, ...]  # of one pair or mixture


@dataclass(frozen=True)
class ExplanationRequest:
    """The inputs that are constant across edits."""

    predictor: PairPredictor
    extra: FloatArray  # [extras]
    mole_fractions: FloatArray | None  # [components] of a mixture
    target_index: int  # its index among the model's targets

    def build_input(self, rows: Sequence[SmilesTuple]) -> PredictionInput:
        fractions = None if self.mole_fractions is None else np.tile(self.mole_fractions, (len(rows), 1))
        extras = np.tile(self.extra, (len(rows), 1))
        return PredictionInput(list(zip(*rows, strict=True)), extras, [""] * len(rows), fractions)

    def compute_effects(self, cases: Sequence[SmilesTuple]) -> list[tuple[float, list[Effect]]]:
        """Return the reference value and the effects of each of `cases`, predicted in one batch."""
        edits_by_smiles = {smiles: enumerate_edits(smiles) for smiles in {smiles for case in cases for smiles in case}}
        edits_by_case = [
            [(index, edit) for index, smiles in enumerate(case) for edit in edits_by_smiles[smiles]] for case in cases
        ]
        rows: list[SmilesTuple] = []
        spans = []
        for case, edits in zip(cases, edits_by_case, strict=True):
            spans.append(slice(len(rows), len(rows) + 1 + len(edits)))
            rows += [case, *((*case[:index], edit.edited_smiles, *case[index + 1 :]) for index, edit in edits)]
        member_outputs, levels = self._predict_member_outputs(rows)
        results = []
        for span, edits in zip(spans, edits_by_case, strict=True):
            reference, scores = self._score_edits(member_outputs[:, span], int(levels[span.start]))
            effects = [
                Effect(format_molecule_position(index), edit.atoms, edit.edited_smiles, *score, edit.group_count)
                for (index, edit), score in zip(edits, scores, strict=True)
            ]
            results.append((reference, sorted(effects, key=lambda effect: -abs(effect.effect))))
        return results

    def _predict_member_outputs(self, rows: Sequence[SmilesTuple]) -> tuple[FloatArray, IntArray]:
        """Return the members' outputs for `target_index`, and the calibration level of each of `rows`."""
        predictor, inputs = self.predictor, self.build_input(rows)
        with use_single_thread():
            outputs = [predictor.ensemble.predict_outputs(pairs) for pairs in predictor.iterate_valid_pairs(inputs)]
        if error := next(filter(None, inputs.errors), None):
            raise InputError(error)
        member_outputs = np.concatenate([output.members for output in outputs], axis=1)
        levels = np.concatenate([output.target_calibration_level for output in outputs])
        if predictor.spec.targets:
            return member_outputs[..., self.target_index], levels[:, self.target_index]
        return member_outputs, levels

    def _score_edits(self, member_outputs: FloatArray, level: int) -> tuple[float, list[tuple[float, float, bool]]]:
        """Return the value of row 0, which is unedited, and (effect, disagreement, is_clear) for each other row."""
        metadata = self.predictor.ensemble.metadata
        learners = metadata.learners
        calibrations = metadata.calibrations[self.target_index * len(NOVELTY_LEVELS) :][: len(NOVELTY_LEVELS)]
        # An edited molecule is new. Calibrating the original as known would bias every effect.
        edited_level = max(level, NOVELTY_LEVELS.index("one new"))
        calibration = calibrations[edited_level]
        levels = np.full(member_outputs.shape[1], edited_level)
        values = blend_outputs(calibrations, learners, member_outputs, levels).output + metadata.logit_shift
        member_values = member_outputs / calibration.temperature
        if metadata.spec.classes:
            unedited = blend_outputs(calibrations, learners, member_outputs[:, :1], np.array([level]))
            predicted_class = int(unedited.output.argmax())
            values = _compute_log_odds(values, predicted_class)
            member_values = _compute_log_odds(member_values, predicted_class)
        effects = values[0] - values[1:]
        member_effects = member_values[:, :1] - member_values[:, 1:]
        disagreement = compute_weighted_moments(calibration, learners, member_effects)[1]
        # Members that all give a large effect may still differ widely in log-odds.
        has_weight = [calibration.weights[learner] > 0 for learner in learners]
        is_unanimous = (member_effects * effects > 0)[has_weight].all(0)
        is_clear = is_unanimous | (np.abs(effects) > disagreement)
        return float(values[0]), list(zip(effects.tolist(), disagreement.tolist(), is_clear.tolist(), strict=True))


def _compute_log_odds(logits: FloatArray, class_index: int) -> FloatArray:
    """Return the log-odds of class `class_index` against all others on the last axis of `logits`."""
    return np.asarray(logits[..., class_index] - np.logaddexp.reduce(np.delete(logits, class_index, -1), axis=-1))
