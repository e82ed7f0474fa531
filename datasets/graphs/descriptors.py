"""RDKit's inexpensive descriptors of a whole molecule. Changing this list needs a new featuriser version."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors as rd

from graphtune.datasets.graphs.crippen import CRIPPEN_DESCRIPTOR_COUNT, Connectivity, compute_crippen_descriptors
from graphtune.datasets.graphs.ring_junctions import count_bridgehead_atoms, count_spiro_atoms

# The stored order is these, the rotatable bond count, `_STRUCTURE_COUNTS`, and then the vectors.
_SCALAR_DESCRIPTORS = (
    *(rd.CalcExactMolWt, rd.CalcLabuteASA, rd.CalcTPSA, rd.CalcFractionCSP3, rd.CalcHallKierAlpha),
    *(rd.CalcChi0v, rd.CalcChi1v, rd.CalcChi2v, rd.CalcChi0n, rd.CalcChi1n, rd.CalcKappa1, rd.CalcKappa2),
    *(rd.CalcNumHBD, rd.CalcNumHBA, rd.CalcNumLipinskiHBD, rd.CalcNumLipinskiHBA, rd.CalcNumHeteroatoms),
)
_STRUCTURE_COUNTS = (
    *(rd.CalcNumAmideBonds, count_bridgehead_atoms, count_spiro_atoms),
    *(rd.CalcNumRings, rd.CalcNumAromaticRings, rd.CalcNumAromaticHeterocycles, rd.CalcNumSaturatedRings),
    *(rd.CalcNumAliphaticRings, rd.CalcNumAliphaticHeterocycles),
)
_PEOE_BIN_COUNT, _MQN_COUNT = 14, 42
_ROTATABLE_BONDS_MQN_INDEX = 18  # `MQNs_` calls `CalcNumRotatableBonds`, which is slow
DESCRIPTOR_COUNT = (
    len(_SCALAR_DESCRIPTORS) + 1 + len(_STRUCTURE_COUNTS) + CRIPPEN_DESCRIPTOR_COUNT + _PEOE_BIN_COUNT + _MQN_COUNT
)


def compute_descriptors(
    molecules: Sequence[Chem.Mol], connectivities: Sequence[Connectivity | None]
) -> NDArray[np.float32]:
    """Return [molecules, `DESCRIPTOR_COUNT`], rounded so that the atom order has no effect.

    A molecule's entry in `connectivities` only makes it faster.
    """
    quantum_numbers = np.array(list(map(rd.MQNs_, molecules)))
    columns: list[Any] = [
        *(list(map(compute, molecules)) for compute in _SCALAR_DESCRIPTORS),
        quantum_numbers[:, _ROTATABLE_BONDS_MQN_INDEX],
        *(list(map(count, molecules)) for count in _STRUCTURE_COUNTS),
        list(map(compute_crippen_descriptors, molecules, connectivities)),
        list(map(rd.PEOE_VSA_, molecules)),
        quantum_numbers,
    ]
    descriptors: NDArray[np.float32] = np.column_stack(columns).round(6).astype(np.float32)
    descriptors[~np.isfinite(descriptors)] = 0
    return descriptors
