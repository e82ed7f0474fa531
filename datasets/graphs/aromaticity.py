"""Aromaticity perception that stays fast in large fused ring systems.

RDKit's default model tests every subset of up to six rings of a system, which is 3e8 subsets for 79 rings.
"""

from rdkit import Chem

MAX_FUSED_RINGS = 24  # in one system, for the default model. Changing it needs a new featuriser version
MAX_FUSED_RING_SIZE = 24  # RDKit fuses no larger ring


def parse_with_bounded_aromaticity(smiles: str) -> Chem.Mol | None:
    """Return `Chem.MolFromSmiles(smiles)`, with `AROMATICITY_SIMPLE` if a ring system exceeds `MAX_FUSED_RINGS`."""
    if sum(map(str.isdigit, smiles)) <= 2 * MAX_FUSED_RINGS:  # each ring closure takes two digits
        return Chem.MolFromSmiles(smiles)
    if (molecule := Chem.MolFromSmiles(smiles, sanitize=False)) is None:
        return None
    if _count_fused_rings(molecule) <= MAX_FUSED_RINGS:
        return Chem.MolFromSmiles(smiles)
    molecule = Chem.RemoveHs(molecule, updateExplicitCount=True, sanitize=False)
    if Chem.SanitizeMol(molecule, Chem.SANITIZE_ALL ^ Chem.SANITIZE_SETAROMATICITY, catchErrors=True):
        return None
    Chem.SetAromaticity(molecule, Chem.AROMATICITY_SIMPLE)
    for atom in molecule.GetAromaticAtoms():
        if atom.GetSymbol() != "C":
            atom.SetNumExplicitHs(atom.GetTotalNumHs())  # an aromatic NH has no implicit hydrogen
    molecule.UpdatePropertyCache()
    Chem.SetConjugation(molecule)
    Chem.SetHybridization(molecule)
    Chem.AssignStereochemistry(molecule, cleanIt=True, force=True)
    return molecule


def _count_fused_rings(molecule: Chem.Mol) -> int:
    """Return the cycle rank of the largest connected system of rings of up to `MAX_FUSED_RING_SIZE` atoms."""
    Chem.GetSSSR(molecule)
    rings = [ring for ring in molecule.GetRingInfo().BondRings() if len(ring) <= MAX_FUSED_RING_SIZE]
    ring_graph = Chem.PathToSubmol(molecule, sorted({bond for ring in rings for bond in ring}))
    systems = Chem.GetMolFrags(ring_graph, asMols=True, sanitizeFrags=False)
    return max((system.GetNumBonds() - system.GetNumAtoms() + 1 for system in systems), default=0)
