"""SMILES to graphs, by RDKit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem, rdBase
from rdkit.Chem import rdCIPLabeler, rdMolDescriptors

from graphtune.datasets.graphs.aromaticity import parse_with_bounded_aromaticity
from graphtune.datasets.graphs.crippen import Connectivity
from graphtune.datasets.graphs.descriptors import DESCRIPTOR_COUNT, compute_descriptors
from graphtune.datasets.graphs.featuriser import FEATURISER_VERSION, FeatureSpec, try_each
from graphtune.datasets.graphs.packed import MAX_NODES, Graph
from graphtune.datasets.graphs.solvents import describe_unresolved_name, get_solvent_smiles
from graphtune.errors import InputError, quote_text
from graphtune.storage import compute_sha256

MAX_SMILES_LENGTH = 20 * MAX_NODES
SCAFFOLD_CACHE_SIZE = 200_000  # the split, the folds and the intervals each need every scaffold
MAX_CIP_STEPS = 1_250_000  # about a second; only highly symmetric cages need more

LEGACY_RINGS_VERSION = 3  # the first featuriser version with RDKit's legacy ring finding and bounded aromaticity

# Saved models hold a checksum of these molecules' features, so changing the list needs a new featuriser version.
PROBE_SMILES = (
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",  # NumHBA of aromatic nitrogen differs between RDKit 2025.03 and 2026.09
    "CC(=O)Nc1ccc(cc1)S(=O)(=O)Nc1cc[nH]n1",
    "C[C@H](N)C(=O)OC/C=C\\C#N",
    "NC[C@H]1CC[C@@H](CC1)C(=O)[O-].[Na+]",
    "[2H]OP(=O)(O)c1sc(Br)cc1[N+](=O)[O-]",
    "[O]N1C2CCC1CC1(C2)OC1C(F)(F)Cl",
    "C1OC2COC(CO2)OC2COC(CO2)OC2COC1CO2",  # the ring count depends on the ring finding algorithm
)

# Element, neighbours, hydrogens, charge, hybridisation, aromaticity, smallest ring, R/S, radical, isotope.
ATOM_SIZES = (119, 8, 5, 7, 6, 2, 9, 3, 2, 2)
# Order, conjugation, ring, E/Z.
BOND_SIZES = (5, 2, 2, 3)

_MAX_ATOM_LABELS = np.array(ATOM_SIZES) - 1
_HYBRIDISATION_CODES = {
    Chem.HybridizationType.names[name]: i for i, name in enumerate(("SP", "SP2", "SP3", "SP3D", "SP3D2"), 1)
}
_BOND_ORDER_CODES = {
    Chem.BondType.names[name]: i for i, name in enumerate(("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC"), 1)
}
# Lower case marks a pseudo-asymmetric centre, which is how cis and trans differ across a ring.
_STEREO_CODES = {"R": 1, "r": 1, "E": 1, "e": 1, "S": 2, "s": 2, "Z": 2, "z": 2}


class MoleculeFeaturiser:
    """The `Featuriser` of SMILES and solvent names. A saved model passes its training `version`."""

    def __init__(self, version: int = FEATURISER_VERSION, descriptors: bool = False) -> None:
        self.features = FeatureSpec(
            label_sizes=ATOM_SIZES,
            values=0,
            edge_sizes=BOND_SIZES,
            version=version,
            descriptors=DESCRIPTOR_COUNT if descriptors else 0,
            rdkit_version=rdBase.rdkitVersion,
            probe_checksum=compute_probe_checksum(version, descriptors),
        )

    def is_identifier(self, text: str) -> bool:
        return try_canonicalise_smiles(text, self.features.version) is not None

    def canonicalise_name(self, text: str) -> str:
        with pin_rdkit_settings(self.features.version):
            return str(Chem.MolToSmiles(parse_smiles(text, self.features.version)))

    def build_graph(self, text: str) -> Graph:
        """Nodes follow the atoms as typed; no feature depends on that order."""
        (result,) = self.try_build_graphs([text])
        if isinstance(result, InputError):
            raise result
        return result

    def try_build_graphs(self, texts: Sequence[str]) -> list[Graph | InputError]:
        version = self.features.version
        with pin_rdkit_settings(version):
            parsed = try_each(partial(parse_smiles, version=version), texts)
            valid = {text: result for text, result in zip(texts, parsed, strict=True) if isinstance(result, Chem.Mol)}
            graphs = _build_graphs(valid, version, bool(self.features.descriptors))
        return [graphs.get(text, result) for text, result in zip(texts, parsed, strict=True)]


@cache
def compute_probe_checksum(version: int, descriptors: bool) -> str:
    """Return a checksum of the features that the installed RDKit gives `PROBE_SMILES` under featuriser `version`."""
    with pin_rdkit_settings(version):
        molecules_by_smiles = {smiles: parse_smiles(smiles, version) for smiles in PROBE_SMILES}
        graphs = _build_graphs(molecules_by_smiles, version, descriptors).values()
    # Adding 0 turns -0.0 into 0.0.
    features = [(graph.labels.tolist(), graph.edges.tolist(), (graph.descriptors + 0).tolist()) for graph in graphs]
    return compute_sha256(repr(features).encode())[:16]


def _build_graphs(molecules_by_smiles: Mapping[str, Chem.Mol], version: int, descriptors: bool) -> dict[str, Graph]:
    """Each step runs for all molecules before the next. That keeps its code in the CPU's cache, and halves the time."""
    texts = list(molecules_by_smiles)
    has_stereo = [any(mark in text for mark in "@/\\|") for text in texts]
    molecules = [
        _assign_stereo_labels(molecule, version) if is_labelled else molecule
        for molecule, is_labelled in zip(molecules_by_smiles.values(), has_stereo, strict=True)
    ]
    atoms = [list(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))) for molecule in molecules]
    bonds = [list(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds()))) for molecule in molecules]
    connectivities = list(map(_read_connectivity, atoms, bonds))
    labels = list(map(_encode_atoms, molecules, atoms, connectivities, has_stereo))
    edges = list(map(_encode_bonds, bonds, connectivities, has_stereo))
    descriptor_rows = np.zeros((len(texts), 0), np.float32)
    if descriptors and texts:
        canonical = list(map(partial(_canonicalise_rings, version=version), molecules, texts))
        descriptor_rows = compute_descriptors(
            canonical, [connectivities[i] if molecule is molecules[i] else None for i, molecule in enumerate(canonical)]
        )
    return {
        text: Graph(labels[i], np.zeros((len(labels[i]), 0), np.float32), edges[i], descriptor_rows[i])
        for i, text in enumerate(texts)
    }


def _canonicalise_rings(molecule: Chem.Mol, smiles: str, version: int) -> Chem.Mol:
    """Return `molecule`, in canonical atom order if it is bridged or a cage, whose legacy rings depend on it."""
    if version < LEGACY_RINGS_VERSION or (ring_count := molecule.GetRingInfo().NumRings()) < 2:
        return molecule
    cycle_rank = molecule.GetNumBonds() - molecule.GetNumAtoms() + smiles.count(".") + 1
    if ring_count == cycle_rank and not rdMolDescriptors.CalcNumBridgeheadAtoms(molecule):
        return molecule
    return parse_with_bounded_aromaticity(Chem.MolToSmiles(molecule)) or molecule


def try_canonicalise_smiles(text: str, version: int = FEATURISER_VERSION) -> str | None:
    """Return the canonical form of the SMILES `text`, or None if it is invalid or a solvent name."""
    with suppress(InputError), pin_rdkit_settings(version):
        return str(Chem.MolToSmiles(_parse_strict_smiles(text, version)))
    return None


def parse_smiles(text: str, version: int = FEATURISER_VERSION) -> Chem.Mol:
    """Return the molecule that `text` is the SMILES of, or else the solvent that it names."""
    try:
        return _parse_strict_smiles(text, version)
    except InputError as error:
        if smiles := get_solvent_smiles(text):
            return _parse_strict_smiles(smiles, version)
        raise InputError(describe_unresolved_name(text) or str(error)) from None


def _parse_strict_smiles(smiles: str, version: int) -> Chem.Mol:
    if not smiles:
        raise InputError("the cell is empty")
    if len(smiles) > MAX_SMILES_LENGTH:
        raise InputError(f"{quote_text(smiles)} is too large: the limit is {MAX_NODES:,} atoms")
    # RDKit would stop at a space or a non-ASCII character and return the part before it.
    if len(smiles.split()) > 1 and not _is_cxsmiles(smiles):
        raise InputError(f"{quote_text(smiles)} is not a SMILES: it has a space inside")
    if not (smiles.isascii() and smiles.isprintable()):
        raise InputError(f"{quote_text(smiles)} is not a SMILES")
    with rdBase.BlockLogs(), pin_rdkit_settings(version):
        # Counting needs no ring perception, which is what takes time in a huge molecule.
        unsanitised = Chem.MolFromSmiles(smiles, sanitize=False) if len(smiles) > MAX_NODES else None
        if unsanitised is not None and (atom_count := unsanitised.GetNumAtoms() - smiles.count("[H]")) > MAX_NODES:
            raise InputError(f"{quote_text(smiles)} has {atom_count:,} atoms: the limit is {MAX_NODES:,}")
        parse = parse_with_bounded_aromaticity if version >= LEGACY_RINGS_VERSION else Chem.MolFromSmiles
        molecule = parse(smiles)
        if molecule is None:
            has_valid_syntax = Chem.MolFromSmiles(smiles, sanitize=False) is not None
            problem = "a valid molecule: check its valences and aromatic rings" if has_valid_syntax else "a SMILES"
            raise InputError(f"{quote_text(smiles)} is not {problem}")
        if ":" in smiles:
            for atom in molecule.GetAtoms():
                atom.SetAtomMapNum(0)
            Chem.AssignStereochemistry(molecule, cleanIt=True, force=True)
    return molecule


@lru_cache(SCAFFOLD_CACHE_SIZE)
def compute_scaffold(smiles: str, chirality: bool = False) -> str:
    """Return the Bemis-Murcko scaffold of `smiles`, which is empty for an acyclic molecule."""
    from rdkit.Chem.Scaffolds import MurckoScaffold  # it imports all of RDKit, which prediction does not need

    with pin_rdkit_settings():
        return str(MurckoScaffold.MurckoScaffoldSmiles(mol=parse_smiles(smiles), includeChirality=chirality))


def _is_cxsmiles(text: str) -> bool:
    """Return whether the part of `text` after the first space is an extension between bars."""
    extension = text.split(maxsplit=1)[1]
    return len(extension) > 1 and extension[0] == extension[-1] == "|"


@contextmanager
def pin_rdkit_settings(version: int = FEATURISER_VERSION) -> Iterator[None]:
    """Set RDKit's global stereo perception and ring finding for featuriser `version`, and restore both on exit."""
    legacy_stereo, legacy_rings = Chem.GetUseLegacyStereoPerception(), Chem.GetUseLegacyRingFinding()
    with ExitStack() as stack:
        if not legacy_stereo:
            Chem.SetUseLegacyStereoPerception(True)
            stack.callback(Chem.SetUseLegacyStereoPerception, legacy_stereo)
        if legacy_rings != (version >= LEGACY_RINGS_VERSION):
            Chem.SetUseLegacyRingFinding(not legacy_rings)
            stack.callback(Chem.SetUseLegacyRingFinding, legacy_rings)
        yield


def _assign_stereo_labels(molecule: Chem.Mol, version: int) -> Chem.Mol:
    """Return `molecule`, or a copy, with `_CIPCode` set on stereocentres and double bonds.

    The parser's approximate labels are used for `version` 1, and for cages too symmetric for the CIP labeller.
    """
    if version > 1:
        labelled = Chem.Mol(molecule)
        for atom in labelled.GetAtoms():
            atom.ClearProp("_CIPCode")
        with suppress(RuntimeError):
            rdCIPLabeler.AssignCIPLabels(labelled, maxRecursiveIterations=MAX_CIP_STEPS)
            return labelled
    for bond in molecule.GetBonds():
        bond.SetProp("_CIPCode", bond.GetStereo().name.removeprefix("STEREO"))
    return molecule


def _encode_stereo(part: Chem.Atom | Chem.Bond) -> int:
    return _STEREO_CODES.get(part.GetProp("_CIPCode"), 0) if part.HasProp("_CIPCode") else 0


def _read_connectivity(atoms: Sequence[Chem.Atom], bonds: Sequence[Chem.Bond]) -> Connectivity:
    return Connectivity(
        [atom.GetAtomicNum() for atom in atoms],
        [atom.GetFormalCharge() for atom in atoms],
        [atom.GetIsAromatic() for atom in atoms],
        [atom.GetTotalNumHs() for atom in atoms],
        [(b.GetBeginAtomIdx(), b.GetEndAtomIdx(), _BOND_ORDER_CODES.get(b.GetBondType(), 0)) for b in bonds],
    )


def _encode_atoms(
    molecule: Chem.Mol, atoms: Sequence[Chem.Atom], connectivity: Connectivity, has_stereo: bool
) -> NDArray[np.int16]:
    """Return the labels of `ATOM_SIZES`, as [atoms, labels]."""
    columns = [
        connectivity.elements,
        [atom.GetDegree() for atom in atoms],
        connectivity.hydrogen_counts,
        [charge + 3 for charge in connectivity.charges],
        [_HYBRIDISATION_CODES.get(atom.GetHybridization(), 0) for atom in atoms],
        connectivity.is_aromatic,
        list(map(molecule.GetRingInfo().MinAtomRingSize, range(len(atoms)))),
        list(map(_encode_stereo, atoms)) if has_stereo else [0] * len(atoms),
        [atom.GetNumRadicalElectrons() for atom in atoms],
        [atom.GetIsotope() for atom in atoms],
    ]
    return np.array(columns, np.int64).T.clip(0, _MAX_ATOM_LABELS).astype(np.int16, order="C")


def _encode_bonds(bonds: Sequence[Chem.Bond], connectivity: Connectivity, has_stereo: bool) -> NDArray[np.int16]:
    """Return `Graph.edges`, sorted by target. An edge type is a flat index into `BOND_SIZES`."""
    values: list[int] = []
    for bond, (begin, end, order) in zip(bonds, connectivity.bonds, strict=True):
        geometry = _encode_stereo(bond) if has_stereo else 0
        edge_type = ((order * 2 + bond.GetIsConjugated()) * 2 + bond.IsInRing()) * 3 + geometry
        values += begin, end, edge_type, end, begin, edge_type
    edges = np.array(values, np.int16).reshape(-1, 3)
    return edges[edges[:, 1].argsort(kind="stable")]
