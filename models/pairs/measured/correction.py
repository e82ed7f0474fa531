"""The correction of one target's predictions by its new measurements."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from graphtune.datasets.graphs.packed import BoolArray, FloatArray, IntArray
from graphtune.models.pairs.blend import BlendOutput
from graphtune.models.pairs.measured.keys import search_hashes
from graphtune.models.pairs.measured.offsets import (
    Design,
    OffsetModel,
    compute_width_factor,
    fit_posterior,
    from_probit,
    to_probit,
)

MIN_PROBABILITY = 1e-6  # of a row that was measured as negative


class Observations(NamedTuple):
    """Measured rows of one target. A binary target has labels as `values`, and logits as `output`."""

    design: Design
    output: FloatArray  # uncorrected
    values: FloatArray  # on the model's scale
    censoring: IntArray


class Correction:
    """Replicates count as one measurement: their mean, or if all are bounds, the tightest on each side."""

    def __init__(self, model: OffsetModel, observations: Observations, is_binary: bool = False) -> None:
        self.model, self.is_binary = model, is_binary
        design, output, values, censoring = observations
        self.inputs, first_rows, input_index = np.unique(design.inputs, return_index=True, return_inverse=True)
        design, output = design.select_rows(first_rows), output[first_rows]
        self.systems = np.unique(design.system)

        # [2, inputs]: the range that the measurements of each input allow.
        self.limits = np.repeat([[-np.inf], [np.inf]], len(self.inputs), 1)
        np.maximum.at(self.limits[0], input_index[censoring > 0], values[censoring > 0])
        np.minimum.at(self.limits[1], input_index[censoring < 0], values[censoring < 0])
        exact_counts = np.bincount(input_index, censoring == 0)
        is_exact = exact_counts > 0
        means = np.bincount(input_index, np.where(censoring == 0, values, 0))[is_exact] / exact_counts[is_exact]
        self.limits[:, is_exact] = means

        if is_binary:
            self.limits = logit(np.clip(self.limits, MIN_PROBABILITY, 1 - MIN_PROBABILITY))
            # A label says that the latent value is above or below 0. Contradictory labels say both.
            is_upper, rows = np.nonzero([means > 0, means < 1])
            residuals, row_censoring = -self._to_latent(design, output)[rows], 1 - 2 * is_upper
        else:
            is_upper, rows = np.nonzero(np.isfinite(self.limits) & [np.ones_like(is_exact), ~is_exact])
            residuals = self.limits[is_upper, rows] - output[rows]
            row_censoring = np.where(is_exact[rows], 0, 1 - 2 * is_upper)
        self.posterior = fit_posterior(design.select_rows(rows), residuals, row_censoring)

    def correct_blend(
        self, design: Design, blend: BlendOutput, has_exact_inputs: BoolArray | bool = True
    ) -> BlendOutput:
        """Return the corrected `blend`. A row that was itself measured gets a value that its measurements allow.

        `has_exact_inputs` is False for a row with an unknown category, which `design.inputs` does not identify.
        """
        shift, variance = self.posterior.predict(design)
        if self.is_binary:
            logits = from_probit((self._to_latent(design, blend.output) + shift) / np.sqrt(variance))
            output = np.where(variance < design.variance, logits, blend.output)
        else:
            output = blend.output + shift
        index, is_measured = search_hashes(self.inputs, design.inputs)
        is_measured &= has_exact_inputs
        output[is_measured] = np.clip(output[is_measured], *self.limits[:, index[is_measured]])
        is_system_measured = search_hashes(self.systems, design.system)[1]
        width_scale = np.where(is_system_measured, self.model.width_scales[1], self.model.width_scales[0])
        return BlendOutput(output, blend.margin * compute_width_factor(variance / design.variance, width_scale))

    @staticmethod
    def _to_latent(design: Design, logits: FloatArray) -> FloatArray:
        return np.asarray(to_probit(logits) * np.sqrt(design.variance))
