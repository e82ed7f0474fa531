"""The content of a `--measured` table, as predictions use it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphtune.datasets.graphs.packed import HashArray
from graphtune.datasets.pairs.data import UNKNOWN_CATEGORY, Pairs
from graphtune.models.pairs.blend import BlendOutput
from graphtune.models.pairs.measured.correction import Correction
from graphtune.models.pairs.measured.keys import RowKeys, hash_cells, search_hashes
from graphtune.models.pairs.measured.offsets import Design
from graphtune.models.prediction.saved_model import RowIdentity


@dataclass(frozen=True)
class Measurements:
    corrections: dict[int, Correction]  # by the index of each target that has a new measurement
    inputs: HashArray  # sorted `hash_cells` of each value in the table, whether or not the model trained on it
    systems: HashArray
    notes: list[str]

    def correct_blend(
        self, pairs: Pairs, blend: BlendOutput, build_design: Callable[[int], Design], logit_shift: float
    ) -> BlendOutput:
        """Return the corrected `blend` of `pairs`. `build_design` takes a target's index."""
        output, margin = (array.reshape(len(pairs), -1).copy() for array in blend)
        is_category = np.array([name in pairs.spec.categories for name in pairs.spec.extras], bool)
        has_exact_inputs = (pairs.extra[:, is_category] != UNKNOWN_CATEGORY).all(1)
        for index, correction in self.corrections.items():
            shifted = BlendOutput(output[:, index] + logit_shift, margin[:, index])
            with np.errstate(invalid="ignore"):  # a prediction that is not finite becomes an error
                corrected = correction.correct_blend(build_design(index), shifted, has_exact_inputs)
            output[:, index], margin[:, index] = corrected.output - logit_shift, corrected.margin
        return BlendOutput(output.reshape(blend.output.shape), margin.reshape(blend.margin.shape))


def identify_rows(pairs: Pairs, measurements: Measurements | None) -> list[RowIdentity]:
    """An ordered row is ranked among the partners of its first molecule, and an unordered one among each molecule's."""
    keys, spec = RowKeys.from_pairs(pairs), pairs.spec
    ranked_molecules = keys.molecules[:, : 0 if spec.single or spec.queries else 1 if spec.ordered else None]
    cells = hash_cells(keys.inputs[:, None], np.arange(len(spec.target_names)))
    is_measured = search_hashes(measurements.inputs, cells)[1] if measurements else np.zeros(cells.shape, bool)
    fields = (ranked_molecules, keys.system, keys.conditions, is_measured)
    return list(map(RowIdentity, *(field.tolist() for field in fields)))
