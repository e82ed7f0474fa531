import json
import shutil
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

import graphtune
from graphtune import InputError
from graphtune.datasets.graphs import featurising
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.pairs import predictor
from graphtune.models.prediction import tables
from graphtune.tuner.cli.commands import main
from tests.samples import (
    HEADER,
    ROWS,
    SOLUTES,
    SOLVENTS,
    compute_outputs,
    make_shards,
    make_trainer,
    read_csv,
    save_model,
    write_csv,
)

PRODUCT = {"head": "product", "fragments": 128}
molecules = st.sampled_from(SOLUTES)


@pytest.fixture(scope="module")
def model_directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    labels = write_csv(root / "labels.csv", [[a, b, int(y > 0)] for a, b, y in ROWS], ["drug A", "drug B", "<b>y</b>"])
    classes = write_csv(root / "classes.csv", [[a, b, ["low", "=high", "mid"][int(y) % 3]] for a, b, y in ROWS])
    warm = write_csv(root / "warm.csv", [[*row, 280 + i] for i, row in enumerate(ROWS)], [*HEADER, "T"])
    return {
        "energy": save_model(
            make_shards(write_csv(root / "energy.csv")), root / "energy", shared=False, encoder="mpnn"
        ),
        "linear": save_model(make_shards(labels, ordered=False), root / "linear", head="linear"),
        "product": save_model(make_shards(labels, ordered=False), root / "product", **PRODUCT),
        "classes": save_model(make_shards(classes), root / "classes", variant="cigin"),
        "warm": save_model(make_shards(warm, extra=("T",)), root / "warm", symmetric=True, **PRODUCT),
    }


@pytest.fixture(scope="module")
def models(model_directories):
    return {name: graphtune.load(directory) for name, directory in model_directories.items()}


def randomize_smiles(smiles, seed):
    return Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 1, randomSeed=seed)[0]


@given(
    st.sampled_from(["energy", "linear", "product"]), st.lists(st.tuples(molecules, molecules), min_size=2, max_size=9)
)
def test_a_prediction_does_not_depend_on_its_batch(models, name, pairs):
    single_predictions = [models[name].predict([pair])[0] for pair in pairs]
    np.testing.assert_allclose(models[name].predict(pairs), single_predictions, atol=1e-5)


@given(st.sampled_from(["energy", "linear", "product"]), molecules, molecules, st.integers(1, 999))
def test_a_prediction_does_not_depend_on_atom_order(models, name, first, second, seed):
    original, reordered = models[name].predict(
        [(first, second), (randomize_smiles(first, seed), randomize_smiles(second, seed))]
    )
    assert original == pytest.approx(reordered, abs=1e-5)


@given(st.sampled_from(["linear", "product"]), molecules, molecules)
def test_drug_pairs_have_no_order(models, name, first, second):
    assert models[name].predict([(first, second)]) == models[name].predict([(second, first)])


@pytest.mark.parametrize("settings", [{"head": "linear"}, {"head": "mlp"}, PRODUCT])
def test_the_network_itself_is_symmetric_for_unordered_pairs(tmp_path, settings):
    trainer = make_trainer(make_shards(write_csv(tmp_path / "t.csv"), ordered=False), **settings)
    val = trainer.learner.val
    swapped = Pairs(**vars(val) | {"first": val.second, "second": val.first})
    np.testing.assert_allclose(compute_outputs(trainer, val), compute_outputs(trainer, swapped), atol=1e-5)


def test_a_saved_model_predicts_what_the_trained_one_did(model_directories, models):
    trainer = make_trainer(make_shards(model_directories["energy"].with_suffix(".csv")), shared=False, encoder="mpnn")
    for _ in range(3):
        trainer.train_until_validation()
    val = trainer.learner.val
    input_rows = [ROWS[row - 2][:2] for row in val.row]
    np.testing.assert_allclose(models["energy"].predict(input_rows), compute_outputs(trainer, val), atol=1e-5)


def test_predict_keeps_every_row_in_order_across_chunks(model_directories, models, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 2)
    monkeypatch.setattr(predictor, "MAX_CACHED_ATOMS", 2)
    rows = [["O", "=1+1", "CCO"], ["gas", "x", "CCO"], ["O", "", "C" * 1001], ["O", "-1.5", ""], ["CO", "é", "[U]"]]
    write_csv(tmp_path / "in.csv", rows, ["Solvent", "error", "SOLUTE"])

    assert (
        main(
            ["predict", str(model_directories["energy"]), str(tmp_path / "in.csv"), "--out", str(tmp_path / "out.csv")]
        )
        == 0
    )

    actual = read_csv(tmp_path / "out.csv")
    added = ["prediction", "lower", "upper", "error", "warning", "novelty"]
    assert list(actual[0]) == ["Solvent", "input_error", "SOLUTE", *added]
    assert [row["input_error"] for row in actual] == ["'=1+1", "x", "", "-1.5", "é"]
    assert [bool(row["prediction"]) for row in actual] == [not row["error"] for row in actual] == [1, 0, 0, 0, 1]
    assert actual[1]["error"] == 'solvent: "gas" is not a SMILES'
    assert "limit is 1,000" in actual[2]["error"]
    assert float(actual[0]["lower"]) < float(actual[0]["prediction"]) < float(actual[0]["upper"])
    assert float(actual[0]["prediction"]) == pytest.approx(models["energy"].predict([("CCO", "O")])[0], abs=1e-5)
    assert (actual[0]["warning"], "not seen in training" in actual[4]["warning"]) == ("", True)


def test_roles_are_never_guessed_from_position(models, tmp_path):
    table, out = write_csv(tmp_path / "in.csv", [["O", "CCO"]], ["x", "y"]), tmp_path / "out.csv"
    with pytest.raises(InputError, match="--first and --second"):
        models["energy"].predict_file(table, out)
    assert not out.exists()
    models["energy"].predict_file(table, out, first="y", second="x")
    assert float(read_csv(out)[0]["prediction"]) == pytest.approx(models["energy"].predict([("CCO", "O")])[0])
    assert models["linear"].predict_file(table, out)["rows"] == 1


def test_the_input_is_never_overwritten(models, tmp_path):
    with pytest.raises(InputError, match="also the input"):
        models["energy"].predict_file(write_csv(tmp_path / "t.csv"), tmp_path / "t.csv")


@pytest.mark.parametrize("name", ["out.parquet", "out.tsv.gz"])
def test_classes_come_with_their_probability(models, tmp_path, name):
    models["classes"].predict_file(write_csv(tmp_path / "t.csv"), tmp_path / name)
    actual = pd.read_parquet(tmp_path / name) if "parquet" in name else pd.read_csv(tmp_path / name, sep="\t")
    assert set(actual["prediction"].str.lstrip("'")) <= {"low", "=high", "mid"}
    assert actual["probability"].between(1 / 3, 1).all()


def test_conditions_come_from_tuples_and_frames_and_are_flagged_out_of_range(models):
    rows = [("CCO", "O", 300), ("CCO", "O", 900), (None, None, None)]
    actual = models["warm"].predict_details(pd.DataFrame(rows, columns=["solute", "solvent", "t"]))
    assert actual["prediction"][:2] == pytest.approx(models["warm"].predict(rows[:2]))
    assert actual["prediction"][0] != actual["prediction"][1]
    assert ["training covered" in warning for warning in actual["warning"]] == [False, True, False]
    assert actual["error"][2]
    with pytest.raises(InputError, match=r"\(solute, solvent, T\)"):
        models["warm"].predict([("CCO", "O")])


def test_screen_featurises_a_molecule_once_and_encodes_it_once_a_chunk(models, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 7)
    model, lists, encoded = models["energy"], (tmp_path / "a.smi", tmp_path / "b.smi"), []
    lists[0].write_text(
        "smiles name\n" + "".join(f"{smiles} no. {i}\n\n" for i, smiles in enumerate(SOLUTES)) + "oops\n"
    )
    lists[1].write_text("\n".join(SOLVENTS))
    expected = model.predict([row[:2] for row in ROWS])
    hook = (
        model.ensemble.members[0]
        .get_branch(0)
        .encoder.register_forward_pre_hook(lambda _, atoms: encoded.append(len(atoms[0].graph_offsets) - 1))
    )

    items = type(model.create_predictor().items)
    with patch.object(items, "try_build_graphs", autospec=True, side_effect=items.try_build_graphs) as featurise:
        counts = model.screen(*lists, tmp_path / "all.csv")
    hook.remove()
    model.screen(*lists, tmp_path / "top.csv", top=3, lowest=True)

    featurised = [text for call in featurise.call_args_list for text in call.args[1] if text != "oops"]
    assert (sorted(featurised), counts["error"]) == (sorted({*SOLUTES, *SOLVENTS}), len(SOLVENTS))
    assert encoded == [len({row[0] for row in ROWS[start : start + 7]}) for start in range(0, len(ROWS), 7)]
    assert [float(row["prediction"]) for row in read_csv(tmp_path / "all.csv")[: len(ROWS)]] == pytest.approx(
        expected, abs=1e-5
    )
    assert [float(row["prediction"]) for row in read_csv(tmp_path / "top.csv")] == pytest.approx(
        sorted(expected)[:3], abs=1e-5
    )


def test_a_graph_model_predicts_new_graphs(tmp_path):
    def write_path_graphs(sizes):
        lines = (
            json.dumps({"id": f"g{n}", "num_nodes": n, "edges": [[i, i + 1] for i in range(n - 1)]}) for n in sizes
        )
        (tmp_path / "graphs.jsonl").write_text("\n".join(lines))
        return tmp_path / "graphs.jsonl"

    table = write_csv(
        tmp_path / "t.csv", [[f"g{a}", f"g{b}", a / b] for b in range(1, 12) for a in range(1, b)], ["a", "b", "y"]
    )
    model = graphtune.load(save_model(make_shards(table, graphs=write_path_graphs(range(1, 12))), tmp_path / "model"))
    actual = model.predict_details([("g3", "g14"), ("g3", "g4")], graphs=write_path_graphs([3, 14]))
    assert (
        [bool(error) for error in actual["error"]] == [value is None for value in actual["prediction"]] == [False, True]
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("weights.safetensors", "x", "damaged"),
        ("model.json", "{", "damaged"),
        ("model.json", '{"format": 99}', "Upgrade"),
    ],
)
def test_a_damaged_or_newer_model_is_a_clear_error(model_directories, tmp_path, name, content, message):
    shutil.copytree(model_directories["energy"], tmp_path / "model")
    (tmp_path / "model" / name).write_text(content)
    with pytest.raises(InputError, match=message):
        graphtune.load(tmp_path)


def test_a_condition_that_overflows_gets_an_error_and_stops_nothing(models):
    actual = models["warm"].predict_details([("CCO", "O", 1e300), ("CCO", "O", 300)])
    assert [value is None for value in actual["prediction"]] == [bool(e) for e in actual["error"]] == [True, False]


def test_the_output_has_distinct_headings_when_an_earlier_output_is_scored_again(models, tmp_path):
    write_csv(tmp_path / "in.csv", [["CCO", "O", 1, 2]], ["solute", "solvent", "prediction", "input_prediction"])
    models["energy"].predict_file(tmp_path / "in.csv", tmp_path / "out.parquet")
    actual = pd.read_parquet(tmp_path / "out.parquet")
    assert (actual["input_input_prediction"][0], actual["input_prediction"][0]) == (1, 2)


def test_screen_exits_2_if_no_pair_is_scored(model_directories, tmp_path):
    (tmp_path / "a.smi").write_text("CCO\n")
    (tmp_path / "b.smi").write_text("gas\n")
    lists = [str(tmp_path / "a.smi"), str(tmp_path / "b.smi")]
    assert main(["screen", str(model_directories["energy"]), *lists, "--out", str(tmp_path / "out.csv")]) == 2
    assert "not a SMILES" in read_csv(tmp_path / "out.csv")[0]["error"]


def test_explain_does_not_overwrite_the_model(model_directories, tmp_path):
    metadata_path = shutil.copytree(model_directories["energy"], tmp_path / "model") / "model.json"
    assert main(["explain", str(tmp_path), "CCO", "O", "--out", str(metadata_path)]) == 2
    assert metadata_path.read_bytes() == (model_directories["energy"] / "model.json").read_bytes()


def test_prediction_imports_no_ray(model_directories):
    program = (
        "import sys, graphtune; graphtune.load(sys.argv[1]).predict([('CCO', 'O')]); sys.exit('ray' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, model_directories["energy"]]).returncode == 0


def test_chunks_that_are_featurised_ahead_in_other_processes_predict_the_same(models, monkeypatch):
    frame = pd.DataFrame({"solute": [*SOLUTES, "gas", *SOLUTES[::-1], "gas"], "solvent": "O"})
    expected = models["energy"].predict_details(frame)
    monkeypatch.setattr(tables, "CHUNK_ROWS", 4)
    monkeypatch.setattr(predictor, "MAX_CACHED_ATOMS", 30)
    monkeypatch.setattr(featurising, "MOLECULES_PER_PROCESS", 1)
    actual = models["energy"].predict_details(frame)
    assert actual["error"] == expected["error"]
    assert actual["prediction"] == pytest.approx(expected["prediction"], abs=1e-5)
