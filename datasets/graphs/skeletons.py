"""Skeletons: molecules without stereochemistry, protonation state and counter-ions. Splits hold them out whole."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem.MolStandardize import rdMolStandardize

from graphtune.datasets.graphs.molecules import SCAFFOLD_CACHE_SIZE, compute_scaffold, parse_smiles, pin_rdkit_settings
from graphtune.datasets.graphs.packed import IntArray

# Counter-ions and water of crystallisation, in any protonation state. A fragment that is not listed is never removed.
INORGANIC_COUNTER_IONS = (
    "[Li+].[Na+].[K+].[Rb+].[Cs+].[Mg+2].[Ca+2].[Sr+2].[Ba+2].[Zn+2].[Al+3].[Li].[Na].[K].[NaH].[KH].[H+]",
    "O.N.F.Cl.Br.I.O=[N+]([O-])O.O=S(=O)(O)O.O=P(O)(O)O.O=C(O)O.[O-][Cl+3]([O-])([O-])O",
    "F[B-](F)(F)F.F[P-](F)(F)(F)(F)F",
)
ORGANIC_COUNTER_IONS = (
    "O=CO.CC(=O)O.O=C(O)C(F)(F)F.CC(O)C(=O)O.O=C(O)c1ccccc1",  # formate, acetate, trifluoroacetate, lactate, benzoate
    "O=C(O)C(=O)O.O=C(O)CCC(=O)O.O=C(O)C=CC(=O)O",  # oxalate, succinate, maleate and fumarate
    "O=C(O)CC(O)C(=O)O.O=C(O)C(O)C(O)C(=O)O.O=C(O)CC(O)(CC(=O)O)C(=O)O",  # malate, tartrate, citrate
    "CS(=O)(=O)O.CCS(=O)(=O)O.O=S(=O)(O)CCO.O=S(=O)(O)C(F)(F)F",  # mesylate, esylate, isethionate, triflate
    "O=S(=O)(O)c1ccccc1.Cc1ccc(S(=O)(=O)O)cc1",  # besylate, tosylate
    "O=C(O)C(O)C(O)C(O)C(O)CO.O=C(O)c1cc2ccccc2c(Cc2c(O)c(C(=O)O)cc3ccccc23)c1O",  # gluconate, pamoate
    "O=[N+]([O-])c1cc([N+](=O)[O-])c(O)c([N+](=O)[O-])c1",  # picrate
    "CNCC(O)C(O)C(O)C(O)CO.NC(CO)(CO)CO",  # meglumine, tromethamine
)

_NITRO_GROUP = re.compile(r"\[N\+\]\(=O\)\[O-\]|O=\[N\+\]\(\[O-\]\)")
_STEREO_DOT_OR_CHARGE = re.compile(r"[@/\\.]|[+-]\d*\]")
_ORGANIC_CARBON = Chem.MolFromSmarts("[#6;!H0&!X2,$(*~[#6])]")  # excludes carbonate, cyanide and thiocyanate


@lru_cache(SCAFFOLD_CACHE_SIZE)
def compute_skeleton(smiles: str) -> str:
    """Return the canonical SMILES that the canonical `smiles` shares with its stereoisomers, salts and parent.

    The parent is the only organic fragment that is not a counter-ion, in neutral form. Without such a fragment, as in
    an inorganic salt, a metal complex, a cocrystal or a salt of a permanent cation, only stereochemistry is removed.
    """
    if not _STEREO_DOT_OR_CHARGE.search(_NITRO_GROUP.sub("", smiles)):
        return smiles
    with rdBase.BlockLogs(), pin_rdkit_settings():
        molecule = parse_smiles(smiles)
        Chem.RemoveStereochemistry(molecule)
        skeleton = Chem.MolToSmiles(molecule)
        if _STEREO_DOT_OR_CHARGE.search(skeleton):
            skeleton = _find_parent(skeleton) or skeleton
        # Parsing again drops the explicit hydrogens that only defined stereochemistry.
        reparsed = Chem.MolFromSmiles(skeleton)
        return skeleton if reparsed is None else str(Chem.MolToSmiles(reparsed))


def compute_skeleton_ids(names: Sequence[str]) -> IntArray:
    """Return, for each canonical SMILES in `names`, the index of the first one with the same skeleton."""
    first_indices: dict[str, int] = {}
    return np.array([first_indices.setdefault(compute_skeleton(name), i) for i, name in enumerate(names)], np.int64)


def compute_scaffold_ids(names: Sequence[str], by_skeleton: bool = True) -> IntArray:
    """Return an id from 0 for the scaffold of each of `names`, or with `by_skeleton` for that of its skeleton."""
    scaffolds = [compute_scaffold(compute_skeleton(name) if by_skeleton else name) for name in names]
    return np.unique(scaffolds, return_inverse=True)[1]


def _find_parent(smiles: str) -> str | None:
    """Return the neutral parent of the stereo-free `smiles`, or None if it has none."""
    fragments = _neutralise_fragments(smiles) - _load_counter_ions(INORGANIC_COUNTER_IONS)
    # An organic counter-ion is itself the parent of a salt such as sodium acetate.
    candidates = fragments - _load_counter_ions(ORGANIC_COUNTER_IONS) or fragments
    if len(candidates) != 1:
        return None
    (parent,) = candidates
    molecule = Chem.MolFromSmiles(parent)
    if molecule is None or Chem.GetFormalCharge(molecule) or not molecule.HasSubstructMatch(_ORGANIC_CARBON):
        return None
    return parent


def _neutralise_fragments(smiles: str) -> set[str]:
    """Return the distinct fragments of `smiles`, each as neutral as adding or removing protons can make it."""
    uncharger = rdMolStandardize.Uncharger()
    molecules = map(Chem.MolFromSmiles, smiles.split("."))
    return {Chem.MolToSmiles(uncharger.uncharge(molecule)) if molecule else smiles for molecule in molecules}


@cache
def _load_counter_ions(smiles_list: tuple[str, ...]) -> set[str]:
    return _neutralise_fragments(".".join(smiles_list))
