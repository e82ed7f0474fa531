"""`--per`, `--measured`, `--suggest` and `--transform` on saved models of synthetic tables."""

import itertools
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import graphtune
from benchmarks.accuracy import campaigns, one_measurement
from benchmarks.accuracy.held_out_rows import load_held_out_rows
from graphtune import InputError
from graphtune.models.pairs.measured import reading
from graphtune.models.pairs.metadata import MEASURED_SYSTEMS_KEY, read_pair_model
from graphtune.models.prediction import tables
from graphtune.models.prediction.saved_model import write_model
from graphtune.tuner.cli.arguments import build_parser
from graphtune.tuner.cli.commands import main
from tests.samples import LIQUIDS, MIXTURE_HEADER, ROWS, make_mixture_rows, make_shards, save_model, write_csv
from tests.tuner.in_process import search_in_process, write_small_blend_space

SOLUTES = [f"{'C' * length}{end}" for length in range(2, 14) for end in ("N", "S", "Cl", "Br", "C(=O)O")]
SOLVENTS = ["O", "CO", "CCCCCC", "CS(C)=O", "Cc1ccccc1", "CC#N"]
NEW, OTHER_NEW = "Oc1ccccc1", "c1ccncc1"
INPUTS = ["solute", "solvent", "T"]


@pytest.fixture(scope="module")
def table():
    """Each solute has a random offset, which no model can predict for a new one."""
    rng = np.random.default_rng(0)
    offsets = dict(zip(SOLUTES, rng.normal(0, 1, len(SOLUTES)), strict=True))
    rows = [
        (solute, solvent, kelvin, offsets[solute] + SOLVENTS.index(solvent) / 2 + kelvin / 100 + rng.normal(0, 0.1))
        for solute, solvent, kelvin in itertools.product(SOLUTES, SOLVENTS[:-1], (280, 320))
    ]
    return pd.DataFrame(rows, columns=[*INPUTS, "y"])


def search_table(directory, data, **options):
    options = {"extra": "T", "split": "cold", "learners": "boosting", "set": {"trees": 40, "lr": 0.2}} | options
    return search_in_process(space=write_small_blend_space(directory), data=data, out=directory / "run", **options)[0]


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    return search_table(tmp_path_factory.mktemp("deciding"), table, target="y")


@pytest.fixture(scope="module")
def model(run):
    return graphtune.load(run)


@pytest.fixture(scope="module")
def log_run(table, tmp_path_factory):
    return search_table(tmp_path_factory.mktemp("log"), table.assign(y=10**table.y), target="y", transform="log10")


def make_measured(*rows, targets=("y",)):
    return pd.DataFrame(rows, columns=[*INPUTS, *targets])


def predict_frame(model, rows, measured=None):
    return pd.DataFrame(model.predict_details(rows, measured=measured))


@pytest.mark.parametrize("per", ["first", "second"])
@pytest.mark.parametrize("lowest", [False, True])
def test_top_per_molecule_equals_sorting_the_whole_screen(model, per, lowest, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 16)
    lists, conditions = ([NEW, *SOLUTES[:6]], SOLVENTS), {"T": 300}
    groups = model.screen(*lists, conditions=conditions).groupby(per, sort=False)
    expected = pd.concat(group.sort_values("prediction", ascending=lowest, kind="stable")[:2] for _, group in groups)
    actual = model.screen(*lists, conditions=conditions, top=2, per=per, lowest=lowest)
    pd.testing.assert_frame_equal(actual, expected.reset_index(drop=True))


def test_top_per_molecule_keeps_one_row_of_an_invalid_molecule(model):
    screened = model.screen(["oops", NEW], SOLVENTS, conditions={"T": 300}, top=2, per="first")
    assert screened["first"].tolist() == ["oops", NEW, NEW]
    assert screened.error.astype(bool).tolist() == screened.prediction.isna().tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per": "first"}, "--per first needs --top"),
        ({"per": "solute", "top": 1}, "unknown --per list"),
        ({"top": 1, "suggest": 1}, "not both"),
        ({"suggest": 0}, "between 1 and 1,000"),
    ],
)
def test_screen_refuses_a_contradictory_selection(model, options, message):
    with pytest.raises(InputError, match=message):
        model.screen([NEW], ["O"], conditions={"T": 300}, **options)


def test_a_measurement_corrects_the_same_structure_in_the_same_role_only(model):
    rows = [(NEW, "O", 280), (NEW, "CO", 280), (OTHER_NEW, "CO", 280), (OTHER_NEW, NEW, 280)]
    before = predict_frame(model, rows)
    after = predict_frame(model, rows, make_measured(("C1=CC=CC=C1O", "[OH2]", 280, before.prediction[0] + 2)))
    shifts = after.prediction - before.prediction
    assert shifts[0] == pytest.approx(2)
    assert 1.5 < shifts[1] < 2
    assert after.upper[1] - after.lower[1] < (before.upper[1] - before.lower[1]) / 2
    pd.testing.assert_frame_equal(after[2:], before[2:])
    pd.testing.assert_frame_equal(predict_frame(model, rows), before)


def test_training_rows_and_blank_values_are_skipped_and_counted(model, run, table):
    trained = table.iloc[pd.read_parquet(run.path / "out_of_fold.parquet").row.unique()[:30] - 2]
    corrected = model.apply_measurements(pd.concat([trained.assign(y=9), make_measured(("?", "O", 280, None))]))
    pd.testing.assert_frame_equal(predict_frame(corrected, table), predict_frame(model, table))
    assert corrected.notes == [
        "Measurements used from DataFrame.parquet: 0. Skipped because the model trained on the same inputs: 30. "
        "Rows with no value: 1."
    ]


def test_chunks_of_the_measured_table_do_not_change_the_result(model, monkeypatch):
    measured = make_measured(*[(s, v, 300, len(s + v) / 3) for s in (NEW, OTHER_NEW) for v in SOLVENTS[:3]])
    rows = [(NEW, "CC#N", 300), (OTHER_NEW, "O", 280)]
    expected = model.predict(rows, measured=measured)
    monkeypatch.setattr(tables, "CHUNK_ROWS", 4)
    np.testing.assert_allclose(model.predict(rows, measured=measured), expected)


def test_a_bound_corrects_only_a_prediction_that_it_is_informative_about(model):
    rows = [(NEW, "CO", 280)]
    (before,) = model.predict(rows)
    assert model.predict(rows, measured=make_measured((NEW, "O", 280, ">-20"))) == pytest.approx([before], abs=1e-4)
    assert model.predict(rows, measured=make_measured((NEW, "O", 280, ">20")))[0] > before + 10
    assert "check their values" in model.apply_measurements(make_measured((NEW, "O", 280, ">20"))).notes[1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["O", "oops", 280, 1], 'm.csv row 5: column "Solute": "oops"'),
        (["O", NEW, "warm", 1], 'm.csv row 5: T: "warm"'),
        (["O", NEW, 280, "high"], 'm.csv row 5, column "y": "high"'),
        (["O", NEW, 280, ">"], 'm.csv row 5, column "y"'),
        (["O", NEW, 280, 1, 5], "m.csv row 5: 5 cells under 4 headings"),
    ],
)
def test_an_invalid_measurement_is_an_error_that_locates_it(run, tmp_path, capsys, row, message):
    rows = [["O", NEW, 280, 1], ["CO", NEW, 280, 2], ["CO", NEW, 300, 3], row]
    path, out = write_csv(tmp_path / "m.csv", rows, ["Solvent", "Solute", "T", "y"]), tmp_path / "out.csv"
    assert main(["predict", str(run.path), str(path), "--measured", str(path), "--out", str(out)]) == 2
    assert message in capsys.readouterr().err
    assert not out.exists()


def test_the_measured_table_needs_the_target_and_has_a_limit(model, monkeypatch):
    with pytest.raises(InputError, match='no column "y" for the measured values'):
        model.apply_measurements(make_measured((NEW, "O", 280, 1), targets=["z"]))
    monkeypatch.setattr(reading, "MAX_MEASUREMENTS", 1)
    with pytest.raises(InputError, match="limit of 1"):
        model.apply_measurements(make_measured((NEW, "O", 280, 1), (NEW, "CO", 280, 1)))


def test_no_output_replaces_the_measured_table(model, tmp_path):
    path, other = (write_csv(tmp_path / name, [[NEW, "O", 280, 1]], [*INPUTS, "y"]) for name in ("m.csv", "in.csv"))
    with pytest.raises(InputError, match="is also the input"):
        model.predict_file(other, path, measured=path)
    with pytest.raises(InputError, match="is also the input"):
        model.screen([NEW], ["O"], path, conditions={"T": 300}, measured=path)


def test_a_model_without_variances_names_the_fix(run, tmp_path):
    metadata, files = read_pair_model(run.path / "model")
    write_model(tmp_path / "model", metadata.model_copy(update={"offset_models": []}), files)
    for options in ({"suggest": 1}, {"measured": make_measured((NEW, "O", 280, 1))}):
        with pytest.raises(InputError, match="search command again with a new --out"):
            graphtune.load(tmp_path).screen([NEW], ["O"], conditions={"T": 300}, **options)


def test_a_model_without_offsets_leaves_other_partners_unchanged_and_says_so(model, monkeypatch):
    monkeypatch.setattr(model.metadata.offset_models[0], "molecule_variances", [0] * 4)
    rows, corrected = [(NEW, "CO", 280)], model.apply_measurements(make_measured((NEW, "O", 280, 5)))
    assert corrected.predict_details(rows) == model.predict_details(rows)
    assert "are not corrected" in corrected.notes[-1]


def test_score_omits_measured_rows_and_scores_bounds_and_rankings_separately(run, model):
    rows = [(solute, solvent, 280) for solute in (NEW, OTHER_NEW) for solvent in SOLVENTS[:5]]
    truth = np.array([5, 6, 5.5, 7, 9, 1, 3, 2, 5, 4])
    labelled = make_measured(*[(*row, value) for row, value in zip(rows, truth, strict=True)])
    bounds = make_measured(*[(NEW, "O", 320, bound) for bound in (">-9", "<50", ">50")])
    result = graphtune.score(run, pd.concat([labelled, bounds]), measured=labelled[:1])
    output = model.predict(rows, measured=labelled[:1])
    assert (result["rows"], result["measured"], result["left_out"]) == (12, 1, 0)
    expected = {
        "rmse": np.sqrt(np.mean((output - truth)[1:] ** 2)),
        "within_spearman": np.mean([spearmanr(output[i], truth[i]).statistic for i in (slice(1, 5), slice(5, 10))]),
        "ranked_molecules": 2,
        "bounds": 3,
        "bound_accuracy": 2 / 3,
    }
    assert {name: result["scores"][name] for name in expected} == pytest.approx(expected)
    with pytest.raises(InputError, match="none is left to score"):
        graphtune.score(run, labelled, measured=labelled)


def test_suggestions_exclude_the_pairs_of_every_split_and_of_the_measured_table(model):
    measured = make_measured((SOLUTES[0], "N#CC", 350, 1))
    suggested = model.screen(SOLUTES, SOLVENTS, conditions={"T": [290, 300]}, suggest=500, measured=measured)
    assert sorted(zip(suggested["first"], suggested.second, strict=True)) == sorted((s, "CC#N") for s in SOLUTES[1:])


def test_a_table_of_suggestions_with_values_added_is_a_measured_table(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run.path / "model", "model")
    (tmp_path / "a.smi").write_text(f"{NEW} phenol\n{OTHER_NEW} pyridine\n")
    (tmp_path / "b.smi").write_text("\n".join(SOLVENTS))
    command = ["screen", "model", "a.smi", "b.smi", "--at", "T=300", "--suggest", "4"]
    assert main([*command, "--out", "first.csv"]) == 0
    first = pd.read_csv("first.csv")
    assert first.first_name.nunique() == 2
    first.assign(y=first.prediction + np.where(first["first"] == NEW, -3, 0)).to_csv("measured.csv", index=False)
    assert main([*command, "--measured", "measured.csv", "--out", "second.csv"]) == 0
    second = pd.read_csv("second.csv")
    assert "Suggested 4 rows. 4 were skipped" in capsys.readouterr().out
    assert second.first_name[0] == "pyridine"
    assert first.merge(second, on=["first", "second"]).empty


def test_a_transformed_model_predicts_and_is_corrected_in_the_tables_units(model, log_run):
    rows, log_model, columns = [(NEW, "CO", 280)], graphtune.load(log_run), ["prediction", "lower", "upper"]
    for value in (None, 5):
        expected = predict_frame(model, rows, value and make_measured((NEW, "O", 280, value)))
        actual = predict_frame(log_model, rows, value and make_measured((NEW, "O", 280, 10**value)))
        np.testing.assert_allclose(np.log10(actual[columns]), expected[columns], atol=1e-3)
    with pytest.raises(InputError, match='row 2, column "y": "0" is not positive'):
        log_model.apply_measurements(make_measured((NEW, "O", 280, 0)))


def test_the_transform_flag_is_the_keyword():
    assert build_parser().parse_args(["search", "--space=solvation", "--transform", "log10"]).transform == "log10"


def test_a_transformed_model_is_scored_on_its_scale(run, log_run, table, tmp_path, capsys):
    table.assign(y=10**table.y).to_csv(tmp_path / "t.csv", index=False)
    assert main(["score", str(log_run.path), str(tmp_path / "t.csv"), "--out", str(tmp_path / "s.json")]) == 0
    assert "Scores are of the log10 of the target" in capsys.readouterr().out
    actual = json.loads((tmp_path / "s.json").read_text())
    assert actual["transform"] == "log10"
    assert actual["scores"] == pytest.approx(graphtune.score(run, table)["scores"], abs=1e-2)


def test_each_of_several_targets_has_its_own_measurements(table, tmp_path):
    model = graphtune.load(search_table(tmp_path, table.assign(z=-table.y), target=["y", "z"]))
    rows, measured = [(NEW, "CO", 280)], make_measured((NEW, "O", 280, 5), targets=["z"])
    ((y_shift, z_shift),) = model.predict(rows, measured=measured) - model.predict(rows)
    assert y_shift == 0
    assert z_shift > 4
    options = {"conditions": {"T": 280}, "suggest": 1, "measured": measured}
    assert [len(model.screen([NEW], ["O"], target=target, **options)) for target in "yz"] == [1, 0]


def test_labels_of_a_new_molecule_move_its_probabilities(table, tmp_path):
    model = graphtune.load(search_table(tmp_path, table.assign(y=(table.y > 4).astype(int)), target="y"))
    rows = [(NEW, "CCCCCC", 280)]
    negative, positive = (model.predict(rows, measured=make_measured((NEW, "CCCCCC", 320, y))) for y in ("no", "yes"))
    assert negative < model.predict(rows) < positive
    assert model.screen([NEW], ["O", "Cc1ccccc1"], conditions={"T": 280}, suggest=1).second[0] == "Cc1ccccc1"
    with pytest.raises(InputError, match='row 2, column "y": "maybe" is not a label'):
        model.apply_measurements(make_measured((NEW, "O", 280, "maybe")))


def test_a_mixture_matches_in_any_order_of_its_components(tmp_path):
    path = write_csv(tmp_path / "t.csv", make_mixture_rows(), MIXTURE_HEADER)
    components = (("smiles_1", "x1"), ("smiles_2", "x2"))
    shards = make_shards(path, component=components, extra=("T",), ordered=False)
    model = graphtune.load(save_model(shards, tmp_path / "model", epochs=1))
    measured = pd.DataFrame([[NEW, LIQUIDS[0], 0.3, 0.7, 280, 7]], columns=MIXTURE_HEADER)
    same, swapped_fractions = model.predict(
        [(LIQUIDS[0], NEW, 0.7, 0.3, 280), (LIQUIDS[0], NEW, 0.3, 0.7, 280)], measured=measured
    )
    assert same == pytest.approx(7)
    assert swapped_fractions != pytest.approx(7)


def test_an_unordered_pair_is_not_suggested_in_either_order_unless_it_was_a_sampled_negative(tmp_path):
    positives = list(zip(SOLUTES, SOLUTES[1:] + SOLUTES[:1], strict=True))
    shards = make_shards(write_csv(tmp_path / "t.csv", positives, ["a", "b"]), target=("none",), ordered=False)
    model, molecules = graphtune.load(save_model(shards, tmp_path / "model", epochs=1)), SOLUTES[:30]
    suggested = model.screen(molecules, molecules, suggest=1000)
    expected = set(map(frozenset, itertools.combinations(molecules, 2))) - set(map(frozenset, positives))
    assert len(suggested) == len(expected)
    assert set(map(frozenset, zip(suggested["first"], suggested.second, strict=True))) == expected


def test_a_multiclass_model_refuses_measurements(tmp_path):
    path = write_csv(tmp_path / "t.csv", [[a, b, ["low", "high", "mid"][int(y) % 3]] for a, b, y in ROWS])
    model = graphtune.load(save_model(make_shards(path), tmp_path / "model", epochs=1))
    with pytest.raises(InputError, match="--measured needs a numeric or yes-or-no target"):
        model.apply_measurements(path)


def test_a_single_molecule_is_corrected_at_another_temperature(table, tmp_path):
    (space := tmp_path / "space.yaml").write_text("extends: esan\npresets: {quick: {blend: {folds: 2}}}\n")
    data = table[table.solvent == "O"].drop(columns="solvent")
    options = {"target": "y", "extra": "T", "learners": "boosting", "set": {"trees": 40, "lr": 0.2}}
    model = graphtune.load(search_in_process(space=space, data=data, out=tmp_path / "run", **options)[0])
    rows = [(NEW, 280), (NEW, 320), (OTHER_NEW, 320)]
    before = model.predict(rows)
    measured = pd.DataFrame({"solute": [NEW], "T": [280], "y": [before[0] + 2]})
    assert model.predict(rows, measured=measured) - before == pytest.approx([2, 2, 0], abs=0.3)


def test_the_benchmarks_repeat_what_the_commands_do(run, model, table, monkeypatch):
    held_out = load_held_out_rows(run.path)
    test = table[table.y.isin(held_out.target)].set_index("y").loc[held_out.target].reset_index()
    measured = np.array([0, 15])
    details = predict_frame(model, test, test.iloc[measured])
    output, margin = held_out.predict_rows(np.arange(len(test)), held_out.measure_rows(measured))
    np.testing.assert_allclose([output, output + margin], [details.prediction, details.upper], atol=1e-6)

    monkeypatch.setitem(model.ensemble.training_hashes, MEASURED_SYSTEMS_KEY, np.zeros(0, np.uint64))
    rows = np.flatnonzero((test["T"] == 280) & ~np.isin(held_out.design.system, held_out.design.system[measured]))
    lists = test.solute.unique(), test.solvent.unique()
    expected = model.screen(*lists, conditions={"T": 280}, suggest=campaigns.BATCH_SIZE, measured=test.iloc[measured])
    actual = campaigns.choose_suggested(held_out, rows, measured, lowest=False)
    np.testing.assert_allclose(details.prediction[actual], expected.prediction, atol=1e-6)

    for rows in (held_out, load_held_out_rows(run.path, out_of_fold=True)):
        scores = one_measurement.evaluate_draws(rows, draw_count=3)
        assert scores["rmse_after"] < scores["rmse_before"] / 2
    _, random_count, *_, suggested_count = campaigns.run_campaigns(held_out, seed=0, lowest=False)
    assert suggested_count < random_count
