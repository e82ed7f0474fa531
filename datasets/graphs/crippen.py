"""RDKit's descriptors that rest on Crippen's atom types (Wildman & Crippen, 1999), cached by atom environment.

RDKit matches 110 SMARTS patterns against a molecule twice, which costs more than all other descriptors together.
A type depends only on the atom's neighbours, and for oxygen on their neighbours, so a few thousand environments
cover most molecules. Every cached value comes from RDKit.
"""

from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from math import factorial
from typing import NamedTuple

from rdkit import Chem
from rdkit.Chem import rdMolDescriptors as rd

# The bin edges of `SlogP_VSA_` and `SMR_VSA_`.
LOGP_BINS = (-0.4, -0.2, 0, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6)
REFRACTIVITY_BINS = (1.29, 1.82, 2.24, 2.45, 2.75, 3.05, 3.63, 3.8, 4.0)
CRIPPEN_DESCRIPTOR_COUNT = 2 + len(LOGP_BINS) + 1 + len(REFRACTIVITY_BINS) + 1
MAX_PATTERN_MATCHES = 500  # RDKit stops at 1,000 matches of a pattern, which changes the types in a large molecule
MAX_CACHED_ENVIRONMENTS = 100_000
_HYDROGEN, _OXYGEN = 1, 8


class Connectivity(NamedTuple):
    """The properties of a molecule that the patterns test."""

    elements: Sequence[int]  # per atom, like the next three
    charges: Sequence[int]
    is_aromatic: Sequence[bool]
    hydrogen_counts: Sequence[int]
    bonds: Sequence[tuple[int, int, int]]  # two atom indices and a code for the order, which is 0 for an unusual one


class _Contribution(NamedTuple):
    logp: float  # of the atom and its hydrogens, like `refractivity`
    refractivity: float
    logp_bin: int  # of the atom alone, like `refractivity_bin`
    refractivity_bin: int


_contribution_cache: dict[Hashable, _Contribution] = {}


def compute_crippen_descriptors(molecule: Chem.Mol, connectivity: Connectivity | None) -> list[float]:
    """Return `CalcCrippenDescriptors`, `SlogP_VSA_` and `SMR_VSA_`. Without `connectivity`, the cache is not used."""
    if connectivity is None or (keys := _build_cache_keys(connectivity)) is None:
        return [*rd.CalcCrippenDescriptors(molecule), *rd.SlogP_VSA_(molecule), *rd.SMR_VSA_(molecule)]
    try:
        contributions = [_contribution_cache[key] for key in keys]
    except KeyError:
        contributions = list(_compute_contributions(molecule, connectivity.hydrogen_counts))
        if len(_contribution_cache) < MAX_CACHED_ENVIRONMENTS:
            _contribution_cache.update(zip(keys, contributions, strict=True))
    logp = refractivity = 0.0
    logp_areas, refractivity_areas = [0.0] * (len(LOGP_BINS) + 1), [0.0] * (len(REFRACTIVITY_BINS) + 1)
    for contribution, area in zip(contributions, rd._CalcLabuteASAContribs(molecule)[0], strict=True):
        logp += contribution.logp
        refractivity += contribution.refractivity
        logp_areas[contribution.logp_bin] += area
        refractivity_areas[contribution.refractivity_bin] += area
    return [logp, refractivity, *logp_areas, *refractivity_areas]


def _build_cache_keys(connectivity: Connectivity) -> list[Hashable] | None:
    """Return each atom's environment, or None if environments do not determine the types in this molecule."""
    elements, charges, is_aromatic, hydrogen_counts, bonds = connectivity
    if min(elements) <= _HYDROGEN or not all(order for _, _, order in bonds):
        return None
    atom_kinds = list(zip(elements, charges, is_aromatic, strict=True))
    neighbours: list[list[tuple[int, tuple[int, int, bool]]]] = [[] for _ in elements]
    for begin, end, order in bonds:
        neighbours[begin].append((order, atom_kinds[end]))
        neighbours[end].append((order, atom_kinds[begin]))
    # A pattern matches an atom at most once for each permutation of its neighbours, and once for each hydrogen.
    if sum(map(factorial, map(len, neighbours))) + sum(hydrogen_counts) > MAX_PATTERN_MATCHES:
        return None
    environments = list(zip(atom_kinds, hydrogen_counts, map(tuple, map(sorted, neighbours)), strict=True))
    keys: list[Hashable] = list(environments)
    for begin, end, order in bonds:
        if elements[begin] == _OXYGEN:
            keys[begin] = (keys[begin], order, environments[end])
        if elements[end] == _OXYGEN:
            keys[end] = (keys[end], order, environments[begin])
    return keys


def _compute_contributions(molecule: Chem.Mol, hydrogen_counts: Sequence[int]) -> Iterator[_Contribution]:
    with_hydrogens = rd._CalcCrippenContribs(Chem.AddHs(molecule))
    offset = molecule.GetNumAtoms()  # `AddHs` appends hydrogens in the order of the atoms that carry them
    for index, (logp, refractivity) in enumerate(rd._CalcCrippenContribs(molecule)):
        values = [with_hydrogens[index], *with_hydrogens[offset : offset + hydrogen_counts[index]]]
        offset += hydrogen_counts[index]
        total_logp, total_refractivity = map(sum, zip(*values, strict=True))
        yield _Contribution(
            total_logp, total_refractivity, bisect_right(LOGP_BINS, logp), bisect_right(REFRACTIVITY_BINS, refractivity)
        )
