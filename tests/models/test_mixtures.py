"""Predictions from saved models of mixtures, categories and several targets."""

import itertools

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

import graphtune
from graphtune import InputError
from graphtune.tuner.cli.commands import main
from tests.samples import (
    LIQUIDS,
    MIXTURE_HEADER,
    ROWS,
    SOLUTES,
    make_mixture_rows,
    make_shards,
    read_csv,
    save_model,
    write_csv,
)

COMPONENTS = (("a", "xa"), ("b", "xb"), ("c", "xc"))
liquids = st.sampled_from([*LIQUIDS, "CCCCCCCCN"])
percentages = st.integers(1, 49)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixtures")
    triples = itertools.combinations(LIQUIDS[:8], 3)
    rows = [[SOLUTES[i % 9], *ternary, 20, 30, 50, len("".join(ternary))] for i, ternary in enumerate(triples)]
    ternary = write_csv(root / "three.csv", rows, ["solute", "a", "b", "c", "xa", "xb", "xc", "y"])
    cells = [[a, b, ("HeLa", "A,B")[i % 2], y, -y * i] for i, (a, b, y) in enumerate(ROWS)]
    cells = write_csv(root / "cells.csv", cells, ["solute", "solvent", "cell", "dG", "dH"])
    binary = {"component": (("smiles_1", "x1"), ("smiles_2", None)), "extra": ("T",), "ignore": ("x2",)}
    tables = {
        "whole": make_shards(ternary, ordered=False, component=COMPONENTS),
        "solvent": make_shards(ternary, component=COMPONENTS),
        "binary": make_shards(
            write_csv(root / "binary.csv", make_mixture_rows(), MIXTURE_HEADER), ordered=False, **binary
        ),
        "cells": make_shards(cells, extra=("cell",), target=("dG", "dH")),
    }
    return {name: graphtune.load(save_model(shards, root / name, epochs=2)) for name, shards in tables.items()}


def predict_mixtures(models, name, rows):
    return models[name].predict([("CCN", *row) if name == "solvent" else row for row in rows])


@pytest.mark.parametrize("name", ["whole", "solvent"])
@given(molecules=st.tuples(liquids, liquids, liquids), x=percentages, y=percentages, order=st.permutations(range(3)))
def test_the_order_of_components_changes_nothing(models, name, molecules, x, y, order):
    fractions = (x, y, 100 - x - y)
    reordered = [*(molecules[i] for i in order), *(fractions[i] / 100 for i in order)]
    expected, actual = predict_mixtures(models, name, [(*molecules, *fractions), reordered])
    assert expected == pytest.approx(actual, abs=1e-5)


@pytest.mark.parametrize("name", ["whole", "solvent"])
@given(a=liquids, b=liquids, absent=liquids, x=percentages, y=percentages)
def test_a_zero_fraction_or_a_component_listed_twice_changes_nothing(models, name, a, b, absent, x, y):
    remainder, respelt = 100 - x - y, Chem.MolToSmiles(Chem.MolFromSmiles(a), rootedAtAtom=0, allHsExplicit=True)
    rows = [(a, b, "", x + y, remainder, None), (absent, a, b, 0, x + y, remainder), (a, b, respelt, x, remainder, y)]
    results = [predict_mixtures(models, name, [row])[0] for row in rows]
    assert results == pytest.approx([results[0]] * 3, abs=1e-5)


def test_a_file_is_read_by_its_column_names_and_a_bad_row_names_its_column(models, tmp_path):
    rows = [["O", "CCO", 0.1, 300], ["CCO", "O", 0.9, 300], ["CCO", "O", 0.1, 300], ["CCO", "", "", 300]]
    rows += [["O", "CCO", 1.5, 300], ["O", "CCO", "half", 300], ["O", "", 0.5, 300], ["O", "xx", 0.5, 300]]
    header = ["first", "second", "X#1", "t"]
    models["binary"].predict_file(write_csv(tmp_path / "in.csv", rows, header), tmp_path / "out.csv")
    results = read_csv(tmp_path / "out.csv")
    values = [float(row["prediction"]) for row in results[:4]]
    assert values[0] == pytest.approx(values[1], abs=1e-6)
    assert values[0] != pytest.approx(values[2], abs=1e-6)
    assert models["binary"].predict(pd.DataFrame(rows[:4], columns=header)) == pytest.approx(values, abs=1e-5)
    assert models["binary"].predict([("O", "CCO", "10%", 300), ("CCO", "CCO", "40%", 300)]) == pytest.approx(
        values[::3], abs=1e-5
    )
    for row, column_name in zip(results[4:], ["X#1", "X#1", "X#1", "smiles_2"], strict=True):
        assert column_name in row["error"]


def test_a_fraction_for_a_model_of_per_cent_is_not_guessed(models):
    frame = pd.DataFrame([["O", "CO", "CCO", 0.2, 0.3]], columns=["a", "b", "c", "xa", "xb"])
    assert "30% or 0.3%" in models["whole"].predict_details(frame)["error"][0]
    expected = models["whole"].predict([("O", "CO", "CCO", 0.2, 0.3, 0.5)])
    assert models["whole"].predict(frame.assign(xa="20%", xb=30)) == pytest.approx(expected)


def test_a_category_is_matched_whatever_its_case_and_flagged_if_new(models):
    results = models["cells"].predict_details([("CCO", "O", cell) for cell in ("HeLa", " HELA", "A,B", "MCF7", "")])
    assert results["prediction_dG"][0] == results["prediction_dG"][1] != results["prediction_dG"][2]
    assert ["cell" in warning for warning in results["warning"]] == [False, False, False, True, False]
    assert results["error"] == [""] * 4 + ["cell: no value"]


def test_screen_sweeps_lists_and_ranges(models, tmp_path):
    model, output_path = models["binary"], tmp_path / "out.csv"
    (water := tmp_path / "a.smi").write_text("O\n")
    (others := tmp_path / "b.smi").write_text("CCO\nCC#N\n")
    arguments = ["screen", str(model.directory), str(water), str(others), "--out", str(output_path)]
    assert main([*arguments, "--at", "x1=0:0.3:0.1", "--at", "t=280, 300"]) == 0
    cases = list(itertools.product(["O"], ["CCO", "CC#N"], [0, 0.1, 0.2, 0.3], [280, 300]))
    results = pd.read_csv(output_path)
    assert list(results[["first", "second", "x1", "T"]].itertuples(index=False, name=None)) == cases
    assert results["prediction"].tolist() == pytest.approx(model.predict(cases), abs=1e-5)
    conditions = {"x1": [0, 0.1, 0.2, 0.3], "T": range(280, 301, 20)}
    model.screen([Chem.MolFromSmiles("O")], ("CCO", "CC#N"), tmp_path / "out.parquet", conditions=conditions)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet").iloc[:, :5], results.iloc[:, :5])


def test_further_components_come_by_at_or_are_absent(models, tmp_path):
    model, output_path = models["solvent"], tmp_path / "out.csv"
    (list_path := tmp_path / "a.smi").write_text("CCO\n")
    arguments = ["screen", str(model.directory), str(list_path), str(list_path), "--out", str(output_path)]
    for at, row in [([], ("", "", 100, 0, 0)), (["--at", "b=CC(C)=O", "--at", "xb=40"], ("CC(C)=O", "", 60, 40, 0))]:
        assert main([*arguments, *at]) == 0
        assert float(read_csv(output_path)[0]["prediction"]) == pytest.approx(
            model.predict([("CCO", "CCO", *row)])[0], abs=1e-5
        )


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"T": 300}, '--at "x1"=VALUE'),
        ({"T": "300:280:10", "x1": 0.5}, "not a range"),
        ({"T": "280:300:0", "x1": 0.5}, "not a range"),
        ({"T": "280,warm", "x1": 0.5}, "not a plain number"),
        ({"T": "0:1e20:1", "x1": 0.5}, "100,000"),
        ({"T": range(1000), "x1": "0:1:0.001"}, "100,000"),
    ],
)
def test_a_bad_sweep_is_refused(models, tmp_path, conditions, message):
    with pytest.raises(InputError, match=message):
        models["binary"].screen(["O"], ["CO"], tmp_path / "out.csv", conditions=conditions)


def test_top_ranks_by_the_named_target_and_shows_errors_if_nothing_was_scored(models, tmp_path):
    model, output_path, options = models["cells"], tmp_path / "out.csv", {"top": 2, "conditions": {"cell": "a,b"}}
    with pytest.raises(InputError, match='--target, from "dG", "dH"'):
        model.screen(SOLUTES, ["O"], output_path, **options)
    model.screen([*SOLUTES, "oops"], ["O"], output_path, target="dh", **options)
    expected = sorted(model.predict([(solute, "O", "A,B") for solute in SOLUTES])[:, 1], reverse=True)[:2]
    assert [float(row["prediction_dH"]) for row in read_csv(output_path)] == pytest.approx(expected, abs=1e-4)
    model.screen(["oops"], ["O"], output_path, target="dH", **options)
    assert "oops" in read_csv(output_path)[0]["error"]


def test_explain_takes_the_fractions_among_the_conditions(models):
    (pair,) = models["binary"].explain("CCO", "O", conditions={"x1": 0.3, "T": 300}).pairs
    assert pair.prediction == pytest.approx(models["binary"].predict([("CCO", "O", 0.3, 300)])[0], abs=1e-5)
