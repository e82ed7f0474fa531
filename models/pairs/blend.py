"""Blending and calibration of member outputs, per target and novelty (docs/blending.md)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from graphtune.datasets.graphs.packed import BoolArray, FloatArray, IntArray
from graphtune.datasets.pairs.novelty import NO_ROLE, NOVELTY_LEVELS


class Calibration(BaseModel):
    """Blend weights and calibration for one target at one novelty level."""

    weights: dict[str, float]  # per learner; they sum to 1
    scales: dict[str, float] = {}  # per learner, a factor on its logits
    tested: bool = True  # whether enough held-out rows were this novel or more
    margin: float | None = None  # half-width of the 90% interval at the median deviation
    role_margins: dict[int, float] = {}  # by `Novelty.new_role`; these replace `margin`
    unseen_factor: float = 1  # on the margin of a row with a molecule that neither training nor pre-training had
    spread: float | None = None  # median deviation between the members
    temperature: float = 1
    bias: float = 0  # added to a binary task's logit

    def get_margin(self, new_role: int) -> float | None:
        return None if self.margin is None else self.role_margins.get(new_role, self.margin)


class BlendOutput(NamedTuple):
    output: FloatArray  # values in the target's units, or calibrated logits
    margin: FloatArray  # half the width of each row's 90% interval; NaN where there is none


def blend_outputs(
    calibrations: Sequence[Calibration],
    learners: Sequence[str],
    outputs: FloatArray,
    novelty: IntArray,
    new_role: IntArray | None = None,
    is_unseen: BoolArray | None = None,
) -> BlendOutput:
    """`outputs` is [members, rows], or [members, rows, classes or targets]; `learners` names each member's learner.

    `calibrations` has one entry per novelty level, for one target after another. `novelty` and `new_role` are the
    arrays of a `Novelty`, and `is_unseen` is from `find_unseen_rows`.
    """
    calibration_index = get_calibration_index(calibrations, novelty)
    if new_role is None:
        new_role = np.full_like(novelty, NO_ROLE)
    is_unseen = np.broadcast_to(False if is_unseen is None else is_unseen, novelty.T.shape).T
    output, margin = np.empty(outputs.shape[1:]), np.full(novelty.shape, np.nan)
    for index, calibration in enumerate(calibrations):
        mask = calibration_index == index
        mean, deviation = compute_weighted_moments(calibration, learners, outputs[:, mask])
        output[mask] = mean / calibration.temperature + calibration.bias
        if calibration.margin is not None:
            base_margin = np.full(len(mean), calibration.margin)
            for role, role_margin in calibration.role_margins.items():
                base_margin[new_role[mask] == role] = role_margin
            base_margin[is_unseen[mask]] *= calibration.unseen_factor
            margin[mask] = base_margin * compute_relative_width(deviation, calibration.spread)
    return BlendOutput(output, margin)


def get_calibration_index(calibrations: Sequence[Calibration], novelty: IntArray) -> IntArray:
    """Return the index into `calibrations` for each level in `novelty`, which is [rows] or [rows, targets]."""
    return novelty + np.arange(0, len(calibrations), len(NOVELTY_LEVELS))


def compute_weighted_moments(
    calibration: Calibration, learners: Sequence[str], outputs: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The weighted mean and deviation over the members. A learner's members share its weight equally."""
    member_weights = np.array([calibration.weights[learner] / learners.count(learner) for learner in learners])
    outputs = (outputs.T * [calibration.scales.get(learner, 1) for learner in learners]).T
    mean = np.tensordot(member_weights, outputs, 1)
    return mean, np.sqrt(np.tensordot(member_weights, np.square(outputs - mean), 1))


def compute_relative_width(deviation: FloatArray, spread: float | None) -> FloatArray:
    """Return the factor on a margin: half constant, and half proportional to `deviation`. It is 1 at `spread`."""
    return (1 + deviation / spread) / 2 if spread else np.ones_like(deviation)


def average_by_learner(learners: Sequence[str], outputs: FloatArray) -> dict[str, FloatArray]:
    """The mean output of each learner's members."""
    return {name: outputs[np.array(learners) == name].mean(0) for name in dict.fromkeys(learners)}
