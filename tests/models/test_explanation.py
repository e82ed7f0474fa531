import json
import math
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

import graphtune
from graphtune import InputError
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.cgib.bottleneck import Gate
from graphtune.models.cgib.gate_check import check_gate
from graphtune.models.pairs.blend import Calibration
from graphtune.models.pairs.explanation.edits import MAX_GROUPS, enumerate_edits
from graphtune.models.pairs.explanation.examples import draw_example_explanations
from graphtune.tuner.cli.commands import main
from tests.samples import HEADER, ROWS, SOLUTES, make_shards, save_model, write_csv

SVG = "{http://www.w3.org/2000/svg}"
DRUGS = ["CC(C)Cc1ccc(cc1)[C@H](C)C(=O)O", "CN1CCN(CC1)C1=Nc2cc(Cl)ccc2Nc2ccccc12", "Cc1cc(NS(=O)(=O)c2ccc(N)cc2)no1"]


@pytest.fixture(scope="module")
def model_directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    labels = [[a, b, int(y > 0)] for a, b, y in ROWS if a != b]
    labels = write_csv(root / "labels.csv", labels, ["drug A", "drug B", "<b>y</b>"])
    classes = write_csv(root / "classes.csv", [[a, b, "abc"[int(y) % 3]] for a, b, y in ROWS])
    warm = write_csv(root / "warm.csv", [[*row, 280 + i] for i, row in enumerate(ROWS)], [*HEADER, "T"])
    return {
        "energy": save_model(make_shards(write_csv(root / "energy.csv")), root / "energy", shared=False),
        "labels": save_model(make_shards(labels, ordered=False), root / "labels", head="product"),
        "classes": save_model(make_shards(classes), root / "classes", variant="cigin"),
        "warm": save_model(make_shards(warm, extra=("T",)), root / "warm"),
    }


def canonicalize_smiles(smiles):
    return Chem.MolToSmiles(Chem.MolFromSmiles(smiles))


def load_with_rule_members(directory, *rules):
    """The saved model, with equally weighted members that each apply a rule to the two SMILES."""
    model = graphtune.load(directory)
    members = [
        SimpleNamespace(
            predict_outputs=lambda pairs, rule=rule: np.array(
                [rule(pairs.names[a], pairs.names[b]) for a, b in zip(pairs.first, pairs.second, strict=True)], float
            )
        )
        for rule in rules
    ]
    model.metadata.members *= len(rules)
    margin = 0.5 if model.metadata.spec.task == "regression" else None
    model.metadata.calibrations = [Calibration(weights={"cgib": 1}, margin=margin) for _ in range(3)]
    model.ensemble = replace(model.ensemble, members=members)
    return model


def get_effects_by_atoms(pair, molecule="first"):
    return {tuple(effect.atoms): effect.effect for effect in pair.effects if effect.molecule == molecule}


def extract_texts(explanation):
    return [text.text or "" for text in ElementTree.fromstring(explanation.svg()).iter(f"{SVG}text")]


def extract_shade_colours(explanation):
    paths = ElementTree.fromstring(explanation.svg()).iter(f"{SVG}path")
    return [tuple(bytes.fromhex(path.get("stroke")[1:])) for path in paths if path.get("class") == "shade"]


@pytest.mark.parametrize(
    ("smiles", "expected"),
    [
        ("OC(=O)c1ccncc1", {(0, 1, 2): "c1ccncc1", (6,): "OC(=O)c1ccccc1"}),
        ("CC(=O)OCC", {(1, 2, 3): "CCCCC", (4, 5): "CC(=O)OC"}),  # the ester never becomes an acid
        ("CC(=O)C(=O)O", {(1, 2): "CCC(=O)O", (3, 4, 5): "CC(C)=O"}),  # nor the ketone an aldehyde
        ("FC(F)(F)c1ccccc1C", {(0, 1, 2, 3): "Cc1ccccc1", (10,): "FC(F)(F)c1ccccc1"}),
        ("c1ccccc1C1CCC(=O)CC1", {(9, 10): "c1ccccc1C1CCCCC1", (0, 1, 2, 3, 4, 5): "O=C1CCCCC1"}),
        ("ClCCCl", {(0,): "CCCl", (3,): "CCCl", (0, 3): "CC"}),
        ("Cl/C=C/C", {(0,): "C=CC", (1, 2): "CCCCl", (3,): "C=CCl"}),
        (
            "Cl[C@](F)(Br)I",
            {(0,): "[H][C@](F)(Br)I", (2,): "Cl[C@]([H])(Br)I", (3,): "Cl[C@](F)([H])I", (4,): "Cl[C@](F)(Br)[H]"},
        ),
        *((whole, {}) for whole in ("O", "CCCCCC", "c1ccccc1", "[Na+].[Cl-]")),
    ],
)
def test_groups_are_replaced_by_hydrogen_or_carbon(smiles, expected):
    actual = {tuple(edit.atoms): edit.edited_smiles for edit in enumerate_edits(smiles)}
    assert actual == {atoms: canonicalize_smiles(edited) for atoms, edited in expected.items()}


@given(st.sampled_from(SOLUTES + DRUGS), st.integers(1, 999))
def test_edits_are_other_valid_molecules_for_any_atom_order(smiles, seed):
    def describe_edits(random_smiles):
        molecule = Chem.MolFromSmiles(random_smiles)
        ranks = list(Chem.CanonicalRankAtoms(molecule, breakTies=False))
        return [
            (sorted(ranks[atom] for atom in edit.atoms), edit.edited_smiles) for edit in enumerate_edits(random_smiles)
        ]

    assert describe_edits(
        Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 1, randomSeed=seed)[0]
    ) == describe_edits(smiles)
    assert all(
        canonicalize_smiles(edit.edited_smiles) != canonicalize_smiles(smiles) for edit in enumerate_edits(smiles)
    )


def test_a_molecule_with_too_many_groups_is_refused():
    with pytest.raises(InputError, match=f"at most {MAX_GROUPS}"):
        enumerate_edits("C" + "OCC" * (MAX_GROUPS + 1))


def test_effects_are_the_contributions_of_an_additive_model(model_directories):
    model = load_with_rule_members(
        model_directories["energy"], lambda a, b: (-3 if b == "O" else -1) * a.count("O") + 2 * a.count("Cl")
    )
    water, hexane = model.explain("OCCCl", "O", "CCCCCC").pairs
    assert (water.reference, get_effects_by_atoms(water)) == (-1, {(0,): -3, (3,): 2})
    assert (hexane.reference, get_effects_by_atoms(hexane)) == (1, {(0,): -1, (3,): 2})
    assert get_effects_by_atoms(model.explain("OC", "OC").pairs[0], "second") == {(0,): 0}


def test_a_known_pair_is_compared_with_its_edits_under_the_calibration_of_new_ones(model_directories):
    model = load_with_rule_members(model_directories["labels"], lambda a, b: 4 * (a + b).count("N"))
    model.metadata.calibrations[1].temperature, model.metadata.logit_shift = 2, -1
    (pair,) = model.explain("Nc1ccccc1", "CCCCCC").pairs
    assert (pair.novelty, pair.prediction) == ("known", pytest.approx(1 / (1 + math.exp(-3))))
    assert (pair.reference, get_effects_by_atoms(pair)) == (1, {(0,): 2})


def test_classes_are_explained_by_the_log_odds_of_the_predicted_one(model_directories):
    model = load_with_rule_members(model_directories["classes"], lambda a, b: np.log([1, 6 if "N" in a else 1, 2]))
    (pair,) = model.explain("CN", "O").pairs
    assert (pair.prediction, pair.reference) == ("b", pytest.approx(math.log(6 / 3)))
    assert get_effects_by_atoms(pair) == {(1,): pytest.approx(math.log(6 / 3) - math.log(1 / 3))}


def test_the_json_agrees_with_predict(model_directories, tmp_path):
    out, solute = tmp_path / "out.json", "OCCCCN"
    assert main(["explain", str(model_directories["warm"]), solute, "O", "--at", "T=300", "--out", str(out)]) == 0
    record, model = json.loads(out.read_text()), graphtune.load(model_directories["warm"])
    whole, *parts = model.predict([(smiles, "O", 300) for smiles in (solute, "CCCCN", "OCCCC")])
    assert [record["prediction"], record["reference"]] == pytest.approx([whole, whole], abs=1e-5)
    effects = {effect["atoms"][0]: effect["effect"] for effect in record["effects"]}
    assert effects == pytest.approx({0: whole - parts[0], 5: whole - parts[1]}, abs=1e-5)


def test_an_edit_may_equal_its_partner_but_the_pair_itself_may_not(model_directories):
    model = graphtune.load(model_directories["labels"])
    assert "CCCCCC" in [effect.edited for effect in model.explain("CCCCCCO", "CCCCCC").pairs[0].effects]
    with pytest.raises(InputError, match="molecules are the same"):
        model.explain("CCO", "OCC")


def test_the_picture_shades_by_sign_and_leaves_out_what_members_dispute(model_directories):
    def make_rule(disputed):
        return lambda a, b: 2 * a.count("Cl") - 4 * a.count("O") + disputed * a.count("N")

    explanation = load_with_rule_members(model_directories["warm"], make_rule(5), make_rule(-3)).explain(
        "OCC(N)CCl", "O", conditions={"T": 300}
    )
    (red, _, blue), (other_red, _, other_blue) = extract_shade_colours(explanation)
    assert (blue > red, other_red > other_blue) == (True, True)
    assert {"\N{MINUS SIGN}4.00", "+2.00", "T = 300"} <= set(extract_texts(explanation))
    assert "Prediction: -1 (90% interval -1.5 to -0.5). Novelty: one new." in extract_texts(explanation)
    assert "+1.00" not in extract_texts(explanation)


def test_an_effect_that_all_members_see_is_clear_however_they_differ(model_directories):
    model = load_with_rule_members(
        model_directories["labels"], *(lambda a, b, size=size: size * ("N" in a + b) for size in (1, 1, 28))
    )
    (effect,) = model.explain("CN", "O").pairs[0].effects
    assert (effect.effect, effect.disagreement, effect.clear) == pytest.approx((10, np.std([1, 1, 28]), True))


def test_redundant_groups_are_shown_with_their_joint_effect(model_directories):
    model = load_with_rule_members(model_directories["labels"], lambda a, b: 3 * ("Cl" in a + b))
    model.metadata.spec = model.metadata.spec.model_copy(update={"listed_share": 0.1})
    texts = extract_texts(model.explain("ClCCCl", "O"))
    assert "+3.00 (2 together)" in texts
    assert "<b>y</b>" in texts[0]
    assert "unlisted does not mean safe" in texts[-1]


def test_the_gates_scores_follow_the_atoms_as_typed_on_either_side(model_directories):
    model = graphtune.load(model_directories["labels"])
    original, other = model.explain("CC(=O)O", "NCC").pairs[0], model.explain("NCC", "OC(C)=O").pairs[0]
    assert [other.second[i] for i in (2, 1, 3, 0)] == pytest.approx(original.first, abs=1e-5)
    assert (len(set(original.first)), len(original.second)) == (4, 3)


@pytest.mark.parametrize(
    ("check", "state"),
    [({"harm": 0.5, "untrained": 99}, "working"), ({"harm": 0, "untrained": 99}, "dead"), ({"harm": 0.5}, "unchecked")],
)
def test_only_a_gate_that_beat_untrained_ones_is_drawn(model_directories, check, state):
    model = graphtune.load(model_directories["energy"])
    model.metadata.gates = [check, None]
    model.gated_learner.get_branch(0).gate.out.weight.data *= 30
    explanation = model.explain("CC(=O)Oc1ccccc1", "O", gate=True)
    assert explanation.pairs[0].gates == [state, "absent"]
    assert len(extract_shade_colours(explanation)) == (10 if state == "working" else 0)
    assert any("CGIB network alone" in line for line in extract_texts(explanation))


def test_a_model_with_no_gate_has_effects_only(model_directories, tmp_path):
    command = ["explain", str(model_directories["classes"]), "CCO", "O", "--out", str(tmp_path / "out.json")]
    assert (main([*command, "--gate"]), main(command)) == (2, 0)
    assert json.loads((tmp_path / "out.json").read_text())["first"] == [None] * 3


def is_gate_accepted(gate):
    """Check `gate` in a mock network, whose output is the sum of exp(first feature) over the kept atoms."""
    features = torch.randn(40, 8, 16, generator=torch.Generator().manual_seed(0))
    values = features[:, :, 0].exp()
    layout = SimpleNamespace(atom_count=torch.full([40], 8.0))
    atoms = SimpleNamespace(flatten_atoms=lambda: features.flatten(0, 1), layout=layout)
    network = SimpleNamespace(
        config=SimpleNamespace(dim=4),
        spec=SimpleNamespace(task="regression"),
        get_branch=lambda side: SimpleNamespace(gate=gate, compressed_dim=16),
        run_gated_pass=lambda ungated, side, keep: ((values * keep.view(40, 8)).sum(1), None, None),
        to_predictions=lambda output: output.numpy(),
    )
    ungated = SimpleNamespace(sides=[SimpleNamespace(atoms=atoms)])
    with torch.no_grad():
        return check_gate(network, [(values.sum(1).numpy(), ungated)], 0)["harm"] > 0


@pytest.mark.parametrize(
    ("slope", "bias", "expected"), [(1, 0, True), (-1, 0, False), (1, -20, False), (1e-3, 0, False)]
)
def test_a_gate_passes_if_it_keeps_the_atoms_that_matter_and_tells_them_apart(slope, bias, expected):
    assert is_gate_accepted(lambda atoms: slope * atoms.flatten_atoms()[:, 0] + bias) == expected


def test_at_most_5_of_100_untrained_gates_pass():
    torch.manual_seed(1000)
    assert sum(is_gate_accepted(Gate(16, 4).eval()) for _ in range(100)) <= 5


def test_a_mixture_is_explained_for_the_chosen_target(tmp_path):
    rows = [[a, b, "CCN", i % 5 / 4, y, -y] for i, (a, b, y) in enumerate(ROWS)]
    table = write_csv(tmp_path / "t.csv", rows, ["solute", "one", "two", "x", "up", "down"])
    shards = make_shards(table, first="solute", component=(("one", "x"), ("two", None)), target=("up", "down"))
    model = graphtune.load(save_model(shards, tmp_path / "model"))
    explanation = model.explain("OCCCCl", "O", "CN", conditions={"x": 0.25}, target="down")
    queries = [("OCCCCl", "O", amine, 0.25) for amine in ("CN", "C")]
    whole, edited = model.predict_details(queries)["prediction_down"]
    assert get_effects_by_atoms(explanation.pairs[0], "component 3") == {(1,): pytest.approx(whole - edited, abs=1e-5)}
    assert {"x = 0.25", "two: CN"} <= set(extract_texts(explanation))
    assert extract_texts(explanation)[0].endswith("down")
    _, shown = next(Pairs.from_shards(shards).iterate_targets())
    assert len(draw_example_explanations(model, shown, np.arange(len(shown)))) == 3
    with pytest.raises(InputError, match='"up", "down"'):
        model.explain("CO", "O", "CN", conditions={"x": 0.25}, target="left")


def test_a_large_fused_ring_system_is_edited():
    """RDKit's default aromaticity model takes over 20 seconds on this phenol."""
    rings = (
        "C2=CC3=CC4=CC5=CC6=CC7=CC=CC8=C7C7=C6C6=C5C5=C4C4=C3C3=C2C(=C1)"
        + "C1=C2C3=C3C4=C4C5=C5C6=C6C7=C7C8=CC=C8C7=C7C6=C6C5=C5C4=C4C3=C3C2=C(C=C1)" * 2
        + "C1=C2C3=C3C4=C4C5=C5C6=C6C7=C7C8=CC=CC7=CC6=CC5=CC4=CC3=CC2=CC=C1"
    )
    expected_smiles = MoleculeFeaturiser().canonicalise_name(f"C1=C{rings}")
    assert enumerate_edits(f"C1=C(O){rings}") == [([2], expected_smiles, 1)]
