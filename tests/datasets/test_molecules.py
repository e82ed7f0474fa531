"""The featuriser: stereochemistry, descriptors, and hashes that stored models depend on."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors

from graphtune.datasets.graphs import aromaticity, crippen, descriptors, featurising, molecules, ring_junctions
from graphtune.datasets.graphs.compatibility import require_same_features
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.graphs.packed import PackedGraphs
from graphtune.errors import InputError
from tests.samples import SOLUTES

STEREOISOMERS = [
    ("C1CC[C@H]2CCCC[C@H]2C1", "C1CC[C@H]2CCCC[C@@H]2C1"),  # decalin
    ("NC[C@H]1CC[C@@H](CC1)C(=O)O", "NC[C@H]1CC[C@H](CC1)C(=O)O"),  # tranexamic acid
    ("C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"),
    ("C/C=C/C", "C/C=C\\C"),
]


def build_graphs(*smiles):
    return PackedGraphs.from_graphs([MoleculeFeaturiser(descriptors=True).build_graph(text) for text in smiles])


@pytest.mark.parametrize("legacy", [True, False])
@pytest.mark.parametrize("isomers", STEREOISOMERS)
def test_stereoisomers_differ_whatever_rdkits_global_setting(isomers, legacy):
    expected_hashes, original_setting = build_graphs(*isomers).compute_hashes(), Chem.GetUseLegacyStereoPerception()
    Chem.SetUseLegacyStereoPerception(legacy)
    try:
        actual_hashes = build_graphs(*isomers).compute_hashes()
        assert Chem.GetUseLegacyStereoPerception() == legacy
    finally:
        Chem.SetUseLegacyStereoPerception(original_setting)
    assert actual_hashes[0] != actual_hashes[1]
    assert actual_hashes.tolist() == expected_hashes.tolist()


@given(st.sampled_from([*SOLUTES, *np.ravel(STEREOISOMERS).tolist()]), st.integers(1, 999))
def test_the_spelling_changes_neither_hash_nor_descriptors(smiles, seed):
    graphs = build_graphs(smiles, Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 1, randomSeed=seed)[0])
    assert graphs.compute_hashes()[0] == graphs.compute_hashes()[1]
    np.testing.assert_array_equal(*graphs.descriptors)


def test_descriptors_start_with_the_mass_and_are_as_many_as_promised():
    (ethanol,) = build_graphs("CCO").descriptors
    assert ethanol[0] == pytest.approx(46.0419, abs=1e-3)
    assert len(ethanol) == MoleculeFeaturiser(descriptors=True).features.descriptors


# Several differ only beyond the first neighbours of an oxygen, or in a neighbour's charge.
CRIPPEN_FRAGMENTS = [
    *("C", "CO", "C(=O)O", "C(=O)[O-]", "C(=O)N", "C=O", "C(=N)O", "C(=C)O", "C(=O)c1ccccc1", "OC(=O)N", "OO", "NO"),
    *("S(=O)C", "[S+](=O)(C)C", "N=[N+]=[N-]", "N=[N+]=N", "[N+](=O)[O-]", "[NH3+]", "c1cc[nH]c1", "C#N", "[Si]O"),
    *("C(=O)O[2H]", "C*", "N->[Pt]", "C(C)(C)" * 60 + "C", "C" * 600),
]


@pytest.mark.parametrize("step", [1, -1])
def test_cached_descriptors_equal_rdkits_whichever_molecule_filled_the_cache(step, monkeypatch):
    monkeypatch.setattr(crippen, "_contribution_cache", {})
    for core, fragment in list(product(["C", "CC", "N", "c1ccccc1"], CRIPPEN_FRAGMENTS))[::step]:
        molecule, (actual,) = Chem.MolFromSmiles(core + fragment), build_graphs(core + fragment).descriptors
        expected = [
            *rdMolDescriptors.CalcCrippenDescriptors(molecule),
            *rdMolDescriptors.SlogP_VSA_(molecule),
            *rdMolDescriptors.SMR_VSA_(molecule),
        ]
        np.testing.assert_allclose(actual[27:51], expected, rtol=1e-6, atol=1e-6)
        assert actual[17] == rdMolDescriptors.CalcNumRotatableBonds(molecule)


def test_cxsmiles_name_the_molecule_before_their_extension():
    assert MoleculeFeaturiser().canonicalise_name("OCC |$;;R1$|") == "CCO"


def test_a_cage_that_the_cip_labeller_gives_up_on_is_still_a_graph():
    triptycene = (
        "CC(C)[Si](C#Cc1ccc(C#C[Si](C(C)C)(C(C)C)C(C)C)c2nc3cc4c(cc3nc12)[C@H]1c2ccccc2[C@@H]4c2ccccc21)(C(C)C)C(C)C"
    )
    assert build_graphs(triptycene).sizes.tolist() == [Chem.MolFromSmiles(triptycene).GetNumAtoms()]


def test_several_processes_give_the_graphs_and_errors_of_one_in_order(monkeypatch):
    featuriser, texts = MoleculeFeaturiser(descriptors=True), ["CCO", "gas", "C[C@H](N)C(=O)O", "c1ccccc1", "O"]
    serial_results = list(featurising.try_featurise_texts(featuriser, texts))
    monkeypatch.setattr(featurising, "MOLECULES_PER_PROCESS", 2)
    monkeypatch.setattr(featurising, "BATCH_SIZE", 2)
    parallel_results = list(featurising.try_featurise_texts(featuriser, texts))
    assert str(parallel_results.pop(1)) == str(serial_results.pop(1)) == '"gas" is not a SMILES'
    np.testing.assert_equal(list(map(vars, parallel_results)), list(map(vars, serial_results)))


RING_COUNT_INDEX = 21
POLYCYCLES = [
    *("C1C2CC3CC1CC(C2)C3", "C12C3C4C1C5C2C3C45", "C1CN2CCC1CC2", "C1CCC2(C1)CC1CCC2C1", "c1ccc2ccccc2c1", "C1CCC1"),
    *("C1Cc2ccc(cc2)CCc2ccc1cc2", "C1OC2COC(CO2)OC2COC(CO2)OC2COC1CO2", "C1CC12CC1(CC1)CC1(CC1)C2"),
    "OCC1OC2OC3C(CO)OC(OC4C(CO)OC(OC5C(CO)OC(OC1C(O)C2O)C(O)C5O)C(O)C4O)C(O)C3O",
]


def make_cycloparaphenylene(unit_count):
    return "c9cc1ccc9" + "c2ccc(cc2)" * (unit_count - 2) + "c2ccc1cc2"


@pytest.mark.parametrize("host_setting", [True, False])
def test_the_ring_count_follows_the_featuriser_version_and_the_host_setting_is_restored(host_setting):
    original_setting, smiles = Chem.GetUseLegacyRingFinding(), make_cycloparaphenylene(8)
    Chem.SetUseLegacyRingFinding(host_setting)
    try:
        old, new = (
            MoleculeFeaturiser(version, True).build_graph(smiles).descriptors[RING_COUNT_INDEX] for version in (2, 3)
        )
        with pytest.raises(InputError):
            MoleculeFeaturiser().build_graph("gas")
        assert Chem.GetUseLegacyRingFinding() == host_setting
    finally:
        Chem.SetUseLegacyRingFinding(original_setting)
    assert old == 8 + 2**8  # the benzene rings, and either side of each in the macrocycle
    assert 9 <= new < 40


@given(st.sampled_from([*POLYCYCLES, make_cycloparaphenylene(6)]), st.integers(1, 999))
def test_the_atom_order_does_not_change_the_descriptors_of_a_polycycle(smiles, seed):
    graphs = build_graphs(smiles, Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 1, randomSeed=seed)[0])
    assert graphs.compute_hashes()[0] == graphs.compute_hashes()[1]
    np.testing.assert_array_equal(*graphs.descriptors)


@pytest.mark.parametrize("smiles", [*POLYCYCLES, make_cycloparaphenylene(8)])
def test_ring_junction_counts_equal_rdkits(smiles, monkeypatch):
    monkeypatch.setattr(ring_junctions, "MAX_LOOP_RINGS", 0)
    molecule = Chem.MolFromSmiles(smiles)
    assert ring_junctions.count_spiro_atoms(molecule) == rdMolDescriptors.CalcNumSpiroAtoms(molecule)
    assert ring_junctions.count_bridgehead_atoms(molecule) == rdMolDescriptors.CalcNumBridgeheadAtoms(molecule)


@pytest.mark.parametrize(
    "smiles", ["c1ccc2[nH]ccc2c1", "C1=CNC=C1", "[H]/N=C(/C)c1ccsc1", "C/C=C\\c1cc[nH+]cc1", "[H][C@](N)(C)C1=CC=CC=C1"]
)
def test_bounded_aromaticity_equals_the_default_in_simple_rings(smiles, monkeypatch):
    featuriser = MoleculeFeaturiser(descriptors=True)
    expected_graph = featuriser.build_graph(smiles)
    monkeypatch.setattr(aromaticity, "MAX_FUSED_RINGS", 0)
    np.testing.assert_equal(vars(featuriser.build_graph(smiles)), vars(expected_graph))
    assert featuriser.canonicalise_name(smiles) == Chem.CanonSmiles(smiles)
    with pytest.raises(InputError, match="valences"):
        featuriser.build_graph("c1cccc1")


@pytest.mark.parametrize(("version", "ring_count", "expected"), [(3, 24, True), (3, 25, False), (2, 25, True)])
def test_only_a_large_ring_system_in_a_new_model_loses_fused_aromaticity(version, ring_count, expected):
    """Azulene is aromatic only as a fused system. It is the first fragment, beside an acene of `ring_count` rings."""
    labels = [f"%{number}" for number in range(10, 9 + ring_count)]
    acene = "c1ccc" + "cc".join(labels) + "ccccc" + "cc".join(labels[::-1]) + "c1"
    molecule = molecules.parse_smiles(f"C1=CC2=CC=CC=CC2=C1.{acene}", version)
    assert molecule.GetRingInfo().NumRings() == 2 + ring_count
    assert molecule.GetAtomWithIdx(0).GetIsAromatic() == expected


@pytest.mark.parametrize(
    ("record", "expected_version"), [({}, "2026.09.3"), ({"rdkit_version": "2027.03.1"}, "2027.03.1")]
)
def test_a_changed_descriptor_is_refused_with_the_rdkit_version_to_install(record, expected_version, monkeypatch):
    fields = MoleculeFeaturiser(2, True).features.model_dump(
        exclude=None if record else {"rdkit_version", "probe_checksum"}
    )
    spec = {"features": fields | record}
    require_same_features(spec, "model")
    replacements = {rdMolDescriptors.CalcNumHBA: rdMolDescriptors.CalcNumLipinskiHBA}
    monkeypatch.setattr(
        descriptors,
        "_SCALAR_DESCRIPTORS",
        [replacements.get(scalar, scalar) for scalar in descriptors._SCALAR_DESCRIPTORS],
    )
    monkeypatch.setattr(molecules, "compute_probe_checksum", molecules.compute_probe_checksum.__wrapped__)
    with pytest.raises(InputError, match=f"pip install rdkit=={expected_version}"):
        require_same_features(spec, "model")
