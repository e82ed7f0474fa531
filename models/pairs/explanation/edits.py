"""A molecule's groups of atoms, and the molecule with each group edited out (docs/explaining.md)."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rdkit import Chem, rdBase

from graphtune.datasets.graphs.molecules import MoleculeFeaturiser, parse_smiles, pin_rdkit_settings
from graphtune.errors import InputError, quote_text

MAX_GROUPS = 100  # in one molecule

# The bonds that hold a functional group together, after Ertl (J. Cheminform. 9:36, 2017).
_GROUP_BONDS = [
    Chem.MolFromSmarts(smarts)
    for smarts in (
        "*=,#*",
        "[!#6]!:[!#6]",  # nitro, sulfonamide, phosphate
        "[!#6]~[#6;$(*=,#[!#6])]",  # acid, ester, amide, amidine
        "F[C;$(C(F)(F)(F)[!F])]",  # trifluoromethyl
    )
]
_HETEROATOM = Chem.MolFromSmarts("[!#6]")
# A hydrogen on one of these would make another functional group: an acid of an ester, or an aldehyde of a ketone.
_NEEDS_CARBON = Chem.MolFromSmarts("[$([!#6;!a]),$(C=,#[!#6])]")
_HYDROGEN, _CARBON = 1, 6
# Aromaticity is left to `parse_smiles`, which bounds its time in a large fused ring system.
_SANITISE_KEKULE = Chem.SANITIZE_ALL ^ Chem.SANITIZE_SETAROMATICITY

AtomIndices = frozenset[int]


class Edit(NamedTuple):
    atoms: list[int]  # indices in the input SMILES
    edited_smiles: str  # canonical SMILES
    group_count: int  # more than 1 where all groups of one type are removed at once


class _AtomGroup(NamedTuple):
    atoms: AtomIndices
    removed: AtomIndices  # the others hold the molecule together, and become carbon


@pin_rdkit_settings()
def enumerate_edits(smiles: str) -> list[Edit]:
    """Return an edit for each group, then one for all groups of each repeated type, since they may be redundant."""
    input_molecule = parse_smiles(smiles)
    # The canonical SMILES determines where an aromatic ring's double bonds lie, and the order of the edits.
    molecule = parse_smiles(Chem.MolToSmiles(input_molecule))
    input_indices = list(
        input_molecule.GetPropsAsDict(includePrivate=True, includeComputed=True)["_smilesAtomOutputOrder"]
    )
    groups = list(_find_groups(molecule))
    if len(groups) > MAX_GROUPS:
        raise InputError(f"{quote_text(smiles)} has {len(groups)} groups of atoms: explain takes at most {MAX_GROUPS}")
    groups_by_smiles = defaultdict(list)
    for group in groups:
        groups_by_smiles[Chem.MolFragmentToSmiles(molecule, list(group.atoms), allHsExplicit=True)].append(group)
    selections = [[group] for group in groups] + [
        repeated for repeated in groups_by_smiles.values() if len(repeated) > 1
    ]
    return [
        Edit(sorted(input_indices[atom] for group in selection for atom in group.atoms), edited, len(selection))
        for selection in selections
        if (edited := _remove_groups(molecule, selection))
    ]


def _find_groups(molecule: Chem.Mol) -> Iterator[_AtomGroup]:
    """Yield disjoint functional groups, alkyl chains and side rings."""
    bonds = [match for pattern in _GROUP_BONDS for match in _find_matches(molecule, pattern)]
    functional = _merge_overlapping_sets([*_find_matches(molecule, _HETEROATOM), *bonds])
    for atoms in functional:
        if _get_neighbours(molecule, atoms):
            unsaturation = all(molecule.GetAtomWithIdx(atom).GetAtomicNum() == _CARBON for atom in atoms)
            yield _AtomGroup(atoms, AtomIndices() if unsaturation else _find_terminal_atoms(molecule, atoms))
    skeleton = AtomIndices(range(molecule.GetNumAtoms())).difference(*functional)
    alkyl = _find_terminal_atoms(molecule, skeleton)
    links = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds()]
    chains = _merge_overlapping_sets([*((atom,) for atom in alkyl), *filter(alkyl.issuperset, links)])
    rings = _merge_overlapping_sets(molecule.GetRingInfo().AtomRings())
    side_rings = [atoms for atoms in rings if atoms <= skeleton and 2 * len(atoms) <= molecule.GetNumAtoms()]
    needs_carbon = _find_matching_atoms(molecule, _NEEDS_CARBON)
    for atoms in (*chains, *side_rings):
        anchors = _get_neighbours(molecule, atoms)
        if len(anchors) == 1 and not (len(atoms) == 1 and anchors <= needs_carbon):
            yield _AtomGroup(atoms, atoms)


def _remove_groups(molecule: Chem.Mol, groups: Sequence[_AtomGroup]) -> str | None:
    """Return the SMILES without `groups`, or None if invalid, as when a metal has too many bonds for carbon."""
    atoms, removed = (AtomIndices().union(*parts) for parts in zip(*groups, strict=True))
    needs_carbon = _find_matching_atoms(molecule, _NEEDS_CARBON) - atoms
    edited = Chem.RWMol(molecule)
    # The parser's atom order is known to succeed. In another, RDKit gives up on some large ring systems.
    Chem.Kekulize(edited, clearAromaticFlags=True, canonical=False)
    for bond in molecule.GetBonds():
        ends = {bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()}
        if ends <= atoms and not bond.GetIsAromatic():
            edited.ReplaceBond(bond.GetIdx(), Chem.MolFromSmiles("CC").GetBondWithIdx(0))
    for atom in atoms - removed:
        edited.ReplaceAtom(atom, Chem.Atom(_CARBON))
    edited.BeginBatchEdit()
    for atom in removed:
        # The atom that joined the rest becomes a hydrogen or a methyl, to preserve the chirality of its neighbour.
        if anchors := _get_neighbours(molecule, {atom}) - removed:
            edited.ReplaceAtom(atom, Chem.Atom(_CARBON if anchors & needs_carbon else _HYDROGEN))
        else:
            edited.RemoveAtom(atom)
    edited.CommitBatchEdit()
    with rdBase.BlockLogs():
        if not edited.GetNumHeavyAtoms() or Chem.SanitizeMol(edited, _SANITISE_KEKULE, catchErrors=True):
            return None
        hydrogens = Chem.RemoveHsParameters()
        hydrogens.updateExplicitCount = True
        hydrogens.removeDefiningBondStereo = True
        without_hydrogens = Chem.RemoveHs(edited, hydrogens, sanitize=False)
        Chem.SanitizeMol(without_hydrogens, _SANITISE_KEKULE)
        return MoleculeFeaturiser().canonicalise_name(Chem.MolToSmiles(without_hydrogens))


def _find_terminal_atoms(molecule: Chem.Mol, atoms: AtomIndices) -> AtomIndices:
    """Return those of `atoms` that lie in no ring, and on no path between two other atoms of `molecule`."""
    terminal_atoms: AtomIndices = AtomIndices()
    while ends := {
        atom for atom in atoms - terminal_atoms if len(_get_neighbours(molecule, {atom}) - terminal_atoms) <= 1
    }:
        terminal_atoms |= ends
    return terminal_atoms


def _get_neighbours(molecule: Chem.Mol, atoms: AtomIndices | set[int]) -> AtomIndices:
    return (
        AtomIndices(other.GetIdx() for atom in atoms for other in molecule.GetAtomWithIdx(atom).GetNeighbors()) - atoms
    )


def _merge_overlapping_sets(sets: Iterable[Iterable[int]]) -> list[AtomIndices]:
    merged: list[AtomIndices] = []
    for atoms in map(AtomIndices, sets):
        overlapping = [other for other in merged if other & atoms]
        merged = [other for other in merged if not other & atoms] + [atoms.union(*overlapping)]
    return sorted(merged, key=min)


def _find_matches(molecule: Chem.Mol, pattern: Chem.Mol) -> Sequence[tuple[int, ...]]:
    return list(molecule.GetSubstructMatches(pattern, maxMatches=0))


def _find_matching_atoms(molecule: Chem.Mol, pattern: Chem.Mol) -> AtomIndices:
    return AtomIndices(atom for (atom,) in _find_matches(molecule, pattern))
