"""RDKit's counts of spiro and bridgehead atoms, by matrix products where its loop over ring pairs takes seconds.

Featuriser version 2 needs this: its ring finding gives a macrocycle of n para-linked rings more than 2**n rings.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors

MAX_LOOP_RINGS = 100  # up to this ring count, RDKit's own functions are called
BLOCK_RINGS = 256  # rows of the [rings, rings] overlap matrix in memory at once

type Matrix = NDArray[np.float32]


def count_spiro_atoms(molecule: Chem.Mol) -> int:
    """Count the atoms of `molecule` that are the only common atom of two rings."""
    ring_info = molecule.GetRingInfo()
    if ring_info.NumRings() <= MAX_LOOP_RINGS:
        return int(rdMolDescriptors.CalcNumSpiroAtoms(molecule))
    ring_atoms = _build_membership(ring_info.AtomRings(), molecule.GetNumAtoms())
    is_spiro = np.zeros(molecule.GetNumAtoms(), bool)
    for block, overlaps in _iterate_overlaps(ring_atoms):
        is_spiro |= (((overlaps == 1) @ ring_atoms) * ring_atoms[block]).any(0)
    return int(is_spiro.sum())


def count_bridgehead_atoms(molecule: Chem.Mol) -> int:
    """Count the atoms of `molecule` that have exactly one of the two or more common bonds of two rings."""
    ring_info = molecule.GetRingInfo()
    if ring_info.NumRings() <= MAX_LOOP_RINGS:
        return int(rdMolDescriptors.CalcNumBridgeheadAtoms(molecule))
    ring_bonds = _build_membership(ring_info.BondRings(), molecule.GetNumBonds())
    # An angle is an atom with two of its bonds. A ring has one angle at each of its atoms.
    angles = [
        (atom.GetIdx(), first.GetIdx(), second.GetIdx())
        for atom in molecule.GetAtoms()
        for first, second in combinations(atom.GetBonds(), 2)
        if atom.GetDegree() > 2
    ]
    atoms, first_bonds, second_bonds = np.array(angles, np.int64).reshape(-1, 3).T
    ring_angles = ring_bonds[:, first_bonds] * ring_bonds[:, second_bonds]
    is_bridged = np.zeros((len(angles), len(angles)), bool)
    for block, overlaps in _iterate_overlaps(ring_bonds):
        is_bridged |= ring_angles[block].T @ ((overlaps > 1) @ ring_angles) > 0
    common_bond_counts = sum(
        bonds[:, None] == other_bonds
        for bonds in (first_bonds, second_bonds)
        for other_bonds in (first_bonds, second_bonds)
    )
    is_bridgehead = (is_bridged & (atoms[:, None] == atoms) & (common_bond_counts == 1)).any(1)
    return len(np.unique(atoms[is_bridgehead]))


def _build_membership(rings: Sequence[Sequence[int]], column_count: int) -> Matrix:
    """Return a [len(rings), column_count] matrix with 1 at each ring's indices."""
    membership = np.zeros((len(rings), column_count), np.float32)
    for row, indices in zip(membership, rings, strict=True):
        row[list(indices)] = 1
    return membership


def _iterate_overlaps(membership: Matrix) -> Iterator[tuple[slice, Matrix]]:
    """Yield each block of rows of `membership`, and the number of columns that they have in common with every row."""
    for start in range(0, len(membership), BLOCK_RINGS):
        block = slice(start, start + BLOCK_RINGS)
        yield block, membership[block] @ membership.T
