"""Mixtures, categories, several targets and weights, each through a whole blend. The tables are synthetic."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem

import graphtune
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.pairs.explanation.examples import draw_example_explanations
from graphtune.models.pairs.tables import read_tuples
from tests.samples import LIQUIDS, ROWS, make_custom_network_space, make_typed_pairs, write_csv
from tests.tuner.in_process import search_in_process, use_in_process_worker, write_small_blend_space

THREE_COMPONENTS = (("a", "xa"), ("b", "xb"), ("c", None))
liquids, percentages = st.sampled_from(LIQUIDS), st.integers(2, 49)


def run_blend_search(directory, parent, header, rows, **options):
    table = write_csv(directory / "t.csv", rows, header)
    return search_in_process(
        space=write_small_blend_space(directory, parent), data=table, out=directory / "run", **options
    )[0]


@pytest.fixture(scope="module")
def multitarget_run(tmp_path_factory):
    """Several input columns have the name of an output column. One target is rare."""
    rows = [[a, b, y, -2 * y if i % 10 < 1 else "", "xyz"[i % 3], 1 + i % 2] for i, (a, b, y) in enumerate(ROWS)]
    rows = [[*row, "test" if i < 20 else "val" if i < 40 else "train"] for i, row in enumerate(rows)]
    header = ["solute", "solvent", "first", "weight", "split", "w", "part"]
    options = {"target": ["first", "weight"], "extra": ["split"], "weight": "w", "split_column": "part"}
    return run_blend_search(tmp_path_factory.mktemp("multitarget"), "solvation", header, rows, **options)


@pytest.fixture(scope="module")
def mixture_model(tmp_path_factory):
    directory, molecules = tmp_path_factory.mktemp("mixtures"), [*LIQUIDS[:6], "CCCCCCO"]
    cases = itertools.product(itertools.combinations(molecules, 3), [(5, 35), (30, 30), (10, 80), (50, 5)])
    rows = [[*components, x, y, max(x, y, 100 - x - y) + x * len(components[0]) / 10] for components, (x, y) in cases]
    table, space = (
        write_csv(directory / "t.csv", rows, ["a", "b", "c", "xa", "xb", "y"]),
        make_custom_network_space(directory),
    )
    learners_yaml = write_small_blend_space(directory, "mixture").read_text().partition("learners:")[2]
    presets_yaml = "presets: {quick: {blend: {folds: 2}, members: 1}}"
    space.write_text(f"extends: mixture\nmodel: dmpnn.py:Dmpnn\n{presets_yaml}\nlearners:{learners_yaml}")
    run = search_in_process(space=space, data=table, component=THREE_COMPONENTS, out=directory / "run")[0]
    return graphtune.load(run, trust_code=True)


def test_input_columns_named_like_output_columns_are_preserved(multitarget_run):
    source, out_of_fold = (
        pd.read_csv(multitarget_run.path.with_name("t.csv")),
        pd.read_parquet(multitarget_run.path / "out_of_fold.parquet"),
    )
    source = source.iloc[out_of_fold["row"] - 2].reset_index(drop=True)
    for column_name in ("first", "weight", "split"):
        pd.testing.assert_series_equal(out_of_fold[f"input_{column_name}"], source[column_name], check_names=False)
    assert out_of_fold["first"].tolist() == [Chem.CanonSmiles(smiles) for smiles in source["solute"]]
    assert list(multitarget_run.summary["learners"]) == ["cgib", "descriptors", "fingerprint", "boosting"]


def test_score_takes_the_models_own_targets_in_any_order(multitarget_run):
    table = multitarget_run.path.with_name("t.csv")
    assert graphtune.score(multitarget_run, table, target=["weight", "first"]) == graphtune.score(
        multitarget_run, table
    )


def test_evaluate_averages_a_rare_target_over_the_folds_that_have_it(tmp_path):
    def make_rows(rare):
        return [[a, b, y, -y if i in rare else ""] for i, (a, b, y) in enumerate(ROWS)]

    header, targets = ["solute", "solvent", "common", "rare"], ["common", "rare"]
    table = write_csv(tmp_path / "all.csv", make_rows(range(len(ROWS))), header)
    graphtune.prepare("solvation", data=table, target=targets, out=tmp_path / "splits.csv", quiet=True)
    splits = pd.read_csv(tmp_path / "splits.csv").set_index(["first", "second"])["split"]
    splits = np.array([splits[Chem.CanonSmiles(a), Chem.CanonSmiles(b)] for a, b, _ in ROWS])
    rare = [row for split in ("train", "val", "test") for row in np.flatnonzero(splits == split)[:2]]
    run = run_blend_search(tmp_path, "solvation", header, make_rows(rare), target=targets, learners="boosting")
    with use_in_process_worker():
        evaluation = graphtune.evaluate(run, 1, quiet=True)
    scored = [repeat["test"]["rmse_rare"] for repeat in evaluation["runs"] if "rmse_rare" in repeat["test"]]
    assert 0 < len(scored) < len(evaluation["runs"])
    assert evaluation["test"]["rmse_rare"]["mean"] == pytest.approx(np.mean(scored))


def test_a_label_with_no_positive_test_row_is_neither_scored_nor_plotted(tmp_path):
    parts = itertools.cycle(["train", "train", "val", "test"])
    rows = [
        [a, b, int(i % 40 == 0), int(kind == "same"), next(parts)] for i, (a, b, kind) in enumerate(make_typed_pairs())
    ]
    options = {"target": ["rare", "same"], "split_column": "part", "metric": "average_precision"}
    result = run_blend_search(
        tmp_path, "ddi", ["first", "second", "rare", "same", "part"], rows, **options
    ).read_result()
    assert result.interval[0] <= result.test["average_precision"] <= result.interval[1] + 1e-9
    assert np.isfinite(result.plot.y).all()


@settings(max_examples=10)
@given(a=liquids, b=liquids, absent=liquids, x=percentages, y=percentages)
def test_predictions_are_invariant_to_the_representation_of_a_mixture(mixture_model, a, b, absent, x, y):
    rest, explicit_smiles = 100 - x - y, Chem.MolToSmiles(Chem.MolFromSmiles(a), allHsExplicit=True)
    rows = [(a, b, "", x + y, rest, 0), (absent, b, a, 0, rest, x + y), (a, b, explicit_smiles, x, rest, y)]
    batch_iterators = (
        mixture_model.create_predictor().iterate_valid_pairs(read_tuples(mixture_model.metadata.spec, [row]))
        for row in rows
    )
    first, *others = (mixture_model.ensemble.predict_outputs(pairs).members for (pairs,) in batch_iterators)
    assert set(mixture_model.metadata.learners) == {"model", "descriptors", "fingerprint", "boosting"}
    for other in others:
        assert other == pytest.approx(first, abs=1e-3)


def test_the_report_explains_a_fraction_below_one_per_cent(tmp_path):
    pairs = itertools.combinations(["C" * length + "O" for length in range(5, 14)], 2)
    rows = [[a, b, x, x * len(a) / 100 + len(b)] for a, b in pairs for x in (0.5, 99.5)]
    options = {"component": [("a", "xa"), "b"], "learners": "boosting"}
    run = run_blend_search(tmp_path, "mixture", ["a", "b", "xa", "y"], rows, **options)
    test = Pairs.from_shards(run.read_shards()).select_split("test")
    assert draw_example_explanations(graphtune.load(run), test, np.argsort(test.mixture.fractions[:, 0]))


def test_the_report_explains_no_pair_that_has_no_group_to_edit(multitarget_run):
    pairs = Pairs.from_shards(multitarget_run.read_shards())
    _, pairs = next(pairs.iterate_targets())
    first, second = np.array(pairs.names)[pairs.members.T]
    bare, phenol = (np.flatnonzero((first == name) & (second == "O")) for name in ("c1ccccc1", "Oc1ccccc1"))
    assert [
        len(draw_example_explanations(graphtune.load(multitarget_run), pairs, rows)) for rows in (bare, phenol)
    ] == [0, 1]


def test_an_estimator_takes_a_condition_named_target_and_survives_pickling(tmp_path):
    frame = pd.DataFrame([[a, b, "pq"[i % 2]] for i, (a, b, _) in enumerate(ROWS)], columns=["a", "b", "target"])
    y = np.array([[value, 100.0 * (i % 2)] for i, (*_, value) in enumerate(ROWS)])
    with use_in_process_worker():
        regressor = graphtune.PairRegressor(str(write_small_blend_space(tmp_path)), trials=1, epochs=2).fit(frame, y)
    predictions = pickle.loads(pickle.dumps(regressor)).predict(frame)
    assert (predictions == regressor.predict(frame)).all()
    assert np.corrcoef(predictions[:, 1], y[:, 1])[0, 1] > 0.9
