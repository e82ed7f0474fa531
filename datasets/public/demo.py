"""Synthetic labels on the real NCI molecules that ship with RDKit.

A pair is positive when one molecule has a rule's first group and the other its second, so the
atoms that matter are known.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
from rdkit import Chem, RDConfig

from graphtune.datasets.graphs.molecules import parse_smiles
from graphtune.datasets.pairs.rows import PairRows
from graphtune.datasets.public.files import build_pair_rows
from graphtune.errors import InputError

FUNCTIONAL_GROUPS = {
    "acid": "C(=O)[OX2H1]",
    "amine": "[NX3H2][#6;!$(C=[O,S,N])]",
    "nitro": "[N+](=O)[O-]",
    "chloride": "Cl[#6]",
    "nitrile": "C#N",
    "ketone": "[CX3;$(C([#6])[#6])]=O",
}
INTERACTION_RULES = (("acid", "amine"), ("nitro", "chloride"), ("nitrile", "ketone"))
MOLECULES_PER_GROUP = 80
PAIRS_PER_CLASS = 4000

_PATTERNS = {name: Chem.MolFromSmarts(smarts) for name, smarts in FUNCTIONAL_GROUPS.items()}


def generate_demo(paths: list[Path], seed: int) -> PairRows:
    molecules = _select_molecules()
    has_group = {name: np.array([name in groups for groups in molecules.values()]) for name in FUNCTIONAL_GROUPS}
    reacts = np.any(
        [np.outer(has_group[a], has_group[b]) | np.outer(has_group[b], has_group[a]) for a, b in INTERACTION_RULES],
        axis=0,
    )
    rng, smiles = np.random.default_rng(seed), list(molecules)
    cells = [
        (smiles[i], smiles[j], str(int(label)))
        for label in (True, False)
        for i, j in rng.choice(np.argwhere(np.triu(reacts == label, 1)), PAIRS_PER_CLASS, replace=False)
    ]
    rows = build_pair_rows("demo", ["smiles_1", "smiles_2", "synthetic interaction"], cells, "binary")
    rows.notes.append(
        f"labels are synthetic, by planted rules: {', '.join(f'{a} with {b}' for a, b in INTERACTION_RULES)}"
    )
    return rows


def find_ground_truth_atoms(smiles: str, partner: str) -> set[int]:
    """Return the indices of the atoms of `smiles` that match an interaction rule with `partner`."""
    molecule, partner_molecule = parse_smiles(smiles), parse_smiles(partner)
    return {
        atom
        for rule in INTERACTION_RULES
        for group, partner_group in (rule, rule[::-1])
        if partner_molecule.HasSubstructMatch(_PATTERNS[partner_group])
        for match in molecule.GetSubstructMatches(_PATTERNS[group])
        for atom in match
    }


def _select_molecules() -> dict[str, set[str]]:
    """Return the functional groups by SMILES of the first `MOLECULES_PER_GROUP` small molecules of each group."""
    groups_by_smiles: dict[str, set[str]] = {}
    remaining_counts = dict.fromkeys([*FUNCTIONAL_GROUPS, "none"], MOLECULES_PER_GROUP)
    for line in (Path(RDConfig.RDDataDir) / "NCI" / "first_5K.smi").read_text().splitlines():
        with suppress(InputError):
            molecule = parse_smiles(line.split()[0])
            smiles = Chem.MolToSmiles(molecule)
            groups = {name for name, pattern in _PATTERNS.items() if molecule.HasSubstructMatch(pattern)}
            rarest_group = max(sorted(groups or {"none"}), key=remaining_counts.__getitem__)
            if (
                remaining_counts[rarest_group]
                and 8 <= molecule.GetNumAtoms() <= 25
                and "." not in smiles
                and smiles not in groups_by_smiles
            ):
                remaining_counts[rarest_group] -= 1
                groups_by_smiles[smiles] = groups
    return groups_by_smiles
