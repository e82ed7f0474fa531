"""Searches that end in a blend, and the commands that follow them. Their trainings run in this process."""

import itertools
import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.metrics import f1_score, roc_auc_score

import graphtune
from graphtune import InputError
from graphtune.datasets.pairs.data import Pairs
from graphtune.tuner.cli.commands import main
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs
from graphtune.tuner.store.run_directory import Run
from tests.samples import HEADER, ROWS, SOLUTES, TYPED_PAIR_HEADER, compute_energy, make_typed_pairs, write_csv
from tests.tuner.in_process import search_in_process, use_in_process_worker, write_small_blend_space

LEARNERS = ["cgib", "descriptors", "fingerprint", "boosting"]
TRAININGS = 4 * 2 + 5  # each learner on two folds, and five members
WORSE_THEN_BETTER = {"variant": "cgib", "beta": 0.01, "lr": 0.01, "batch_size": [8, 128]}  # the larger goes first


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    directory = tmp_path_factory.mktemp("blend")
    return {
        "space": write_small_blend_space(directory),
        "data": write_csv(directory / "t.csv"),
        "set": WORSE_THEN_BETTER,
    }


@pytest.fixture(scope="module")
def blend(options):
    return search_in_process(**options, out=options["data"].with_name("run"))


@pytest.fixture
def run_copy(blend, tmp_path):
    return shutil.copytree(blend[0].path, tmp_path / "run")


def compute_rmse(actual, truth):
    return float(np.sqrt(np.mean((np.array(actual) - truth) ** 2)))


def read_model_files(run):
    return {path.name: path.read_bytes() for path in (Run(run).path / "model").iterdir()}


def read_test_pairs(run):
    return Pairs.from_shards(run.read_shards()).select_split("test")


def test_the_summary_agrees_with_the_out_of_fold_table(blend):
    run, summary = blend[0], blend[0].summary
    table = pd.read_parquet(run.path / "out_of_fold.parquet")
    assert (list(summary["learners"]), summary["folds"], summary["best"]["networks"]) == (LEARNERS, 2, 5)
    assert table["target"].tolist() == [ROWS[row - 2][2] for row in table["row"]]
    assert not set(table["row"]) & set(read_test_pairs(run).row)
    assert set(summary["cv"]) == set(table["novelty"]) >= {"known", "one new"}
    for novelty, rows in table.groupby("novelty"):
        weights = {name: scores["weights"][novelty] for name, scores in summary["learners"].items()}
        assert (sum(weights.values()), min(weights.values()) >= 0) == (pytest.approx(1), True)
        np.testing.assert_allclose(rows["blend"], sum(rows[name] * weights[name] for name in LEARNERS), atol=1e-9)
        assert summary["cv"][novelty]["rows"] == len(rows)
        for name, scores in {"blend": summary, **summary["learners"]}.items():
            assert scores["cv"][novelty]["rmse"] == pytest.approx(compute_rmse(rows[name], rows["target"]))


def test_members_learn_from_all_but_the_test_rows_and_a_fold_from_none_that_it_predicts(blend):
    run, worker = blend
    table = pd.read_parquet(run.path / "out_of_fold.parquet")
    non_test = set(range(2, len(ROWS) + 2)) - set(read_test_pairs(run).row)
    assert len(worker.stage_trainings) == TRAININGS
    for training in worker.stage_trainings:
        predicted = set(table["row"][table["fold"] == training.params["fold"]])
        assert set(Pairs.from_shards(training.shards).select_split("train").row) == non_test - predicted


def test_the_saved_model_gives_the_reported_test_score_and_so_does_score(blend, tmp_path):
    run = blend[0]
    rows = [ROWS[row - 2] for row in read_test_pairs(run).row]
    expected = compute_rmse(graphtune.load(run).predict([row[:2] for row in rows]), [row[2] for row in rows])
    assert run.summary["best"]["test"]["rmse"] == pytest.approx(expected, rel=1e-5)

    table = write_csv(tmp_path / "t.csv", [*rows, ["gas", "O", 1], ["CCO", "O", "n/a"]])
    assert main(["score", str(run.path), str(table), "--out", str(tmp_path / "s.json")]) == 0
    actual = json.loads((tmp_path / "s.json").read_text())
    assert (actual["rows"], actual["left_out"]) == (len(rows), 2)
    assert actual["scores"]["rmse"] == pytest.approx(expected, rel=1e-5)
    assert graphtune.score(run, pd.DataFrame(rows, columns=HEADER))["scores"] == pytest.approx(actual["scores"])


def test_score_tells_novelties_apart_and_asks_for_a_target_that_it_cannot_find(blend, tmp_path):
    rows = [["CCO", "O", 1], ["CCCCCBr", "O", 2], ["CCO", "CCCCCBr", 3], ["CCCCCBr", "CCCCI", 4]]
    table = write_csv(tmp_path / "t.csv", rows, ["solute", "solvent", "measured"])
    with pytest.raises(InputError, match="--target"):
        graphtune.score(blend[0], table)
    actual = graphtune.score(blend[0], table, target="measured")["by_novelty"]
    assert {name: scores["rows"] for name, scores in actual.items()} == {"known": 1, "one new": 2, "all new": 1}
    assert actual["all new"]["mae"] == pytest.approx(abs(graphtune.load(blend[0]).predict([rows[3][:2]])[0] - 4))
    with pytest.raises(InputError, match=r"no row .* could be scored"):
        graphtune.score(blend[0], write_csv(tmp_path / "bad.csv", [["gas", "O", 1]]))


@pytest.mark.parametrize("damaged", [None, "model/weights-4.txt", "model/model.json", "assessment.json"])
def test_repeating_a_finished_search_trains_nothing_and_rebuilds_what_is_damaged(blend, options, run_copy, damaged):
    if damaged:
        (run_copy / damaged).write_bytes((run_copy / damaged).read_bytes()[:200])
    run, worker = search_in_process(**options, out=run_copy)
    assert (worker.trials, worker.stage_trainings) == ([], [])
    assert read_model_files(run_copy) == read_model_files(blend[0].path)
    assert run.summary | {"seconds": 0} == blend[0].summary | {"seconds": 0}


def test_damaged_trainings_are_repeated(blend, options, run_copy):
    shutil.rmtree(run_copy / "model")
    files = sorted((run_copy / "folds" / "checkpoints").iterdir())
    for is_trees in (True, False):
        path = next(path for path in files if path.read_bytes().startswith(b"tree") == is_trees)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert len(search_in_process(**options, out=run_copy)[1].stage_trainings) == 2
    assert read_model_files(run_copy) == read_model_files(blend[0].path)


def test_an_extension_retrains_only_the_new_winner_and_keeps_the_blend_until_that_is_done(
    blend, options, run_copy, capsys
):
    with use_in_process_worker(limit=2, interrupt=True), pytest.raises(KeyboardInterrupt):
        graphtune.search(**options, trials=2, epochs=2, out=run_copy)
    assert "Trial 1 scored better" in capsys.readouterr().out
    assert (read_model_files(run_copy), Run(run_copy).summary["best"]) == (
        read_model_files(blend[0].path),
        blend[0].summary["best"],
    )
    assert "This search was interrupted" in (run_copy / "report.html").read_text()
    assert "This search was interrupted" in graphtune.report(run_copy).read_text()

    run, worker = search_in_process(**options, trials=2, out=run_copy)
    assert "interrupted" not in (run_copy / "report.html").read_text()
    assert [(training.params["learner"], training.config.batch_size) for training in worker.stage_trainings] == [
        ("cgib", 8)
    ]
    assert (run.summary["best"]["trial"], run.summary["folds"], list(run.summary["learners"])) == (1, 2, LEARNERS)
    assert graphtune.load(run).metadata.members[0].settings["batch_size"] == 8
    assert len(list((run_copy / "folds" / "checkpoints").iterdir())) == TRAININGS


def test_wherever_time_ends_there_is_a_model_that_says_what_it_lacks(blend, options, tmp_path, capsys):
    steps = [(0, 0, "No fold was finished"), (6, 1, "lacks fingerprint and boosting"), (2, 1, "Only 1 of 2 folds")]
    for trainings, folds, note in steps:
        run, _ = search_in_process(trainings, **options, time_budget="1h", quiet=False, out=tmp_path / "run")
        assert note in capsys.readouterr().out
        assert (run.summary["folds"], (run.path / "out_of_fold.parquet").exists()) == (folds, folds > 0)
        assert np.isfinite(graphtune.load(run).predict([("CCO", "O")])).all()
    search_in_process(**options, time_budget="1h", out=tmp_path / "run")
    assert read_model_files(run.path) == read_model_files(blend[0].path)


def test_refit_learns_from_every_row_and_keeps_the_blend(blend, tmp_path):
    run, out = blend[0], tmp_path / "final"
    before = read_model_files(run.path)
    with use_in_process_worker() as worker:
        assert main(["refit", str(run.path), "--out", str(out)]) == 0
        assert main(["refit", str(run.path), "--out", str(out)]) == 2
    assert [len(Pairs.from_shards(training.shards).select_split("train")) for training in worker.stage_trainings] == [
        len(ROWS)
    ] * 5
    old, new = graphtune.load(run), graphtune.load(out)
    assert (new.metadata.learners, new.metadata.calibrations) == (old.metadata.learners, old.metadata.calibrations)
    assert new.predict([("CCO", "O")]) != old.predict([("CCO", "O")])
    assert read_model_files(run.path) == before


def test_refit_trains_a_lone_network_as_long_as_its_best_epoch(options, tmp_path):
    run, _ = search_in_process(**options | {"set": {"dim": 4}}, preset="paper", epochs=3, out=tmp_path / "run")
    assert (run.summary["folds"], list(run.summary["learners"])) == (0, ["cgib"])
    with use_in_process_worker() as worker:
        graphtune.refit(run, tmp_path / "final", quiet=True)
    assert [training.config.epochs for training in worker.stage_trainings] == [run.summary["best"]["epoch"]]


@pytest.mark.parametrize("learners", [["boosting"], ["fingerprint", "descriptors"]])
def test_only_the_learners_named_enter_the_model_and_the_first_is_searched(options, tmp_path, learners):
    settings = {"descriptors.width": 8} if "descriptors" in learners else {}
    run, worker = search_in_process(
        **options | {"set": settings}, learners=",".join(learners), trials=2, out=tmp_path / "run"
    )
    assert [training.config.learner for training in worker.trials] == [learners[0]] * 2
    assert list(run.summary["learners"]) == learners
    widths = {(member.learner, member.settings.get("width")) for member in graphtune.load(run).metadata.members}
    assert widths <= {("boosting", None), ("fingerprint", 16), ("descriptors", 8)}


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"learners": "bosting"}, 'Did you mean "boosting"'),
        ({"learners": "model"}, "unknown learner"),
        ({"learners": "cgib,boosting", "preset": "paper"}, "quick or best"),
        ({"learners": "cgib", "space": "rest"}, "one kind of model"),
        ({"learners": "cgib", "space": "esan"}, "Known: esan, descriptors"),
        ({"learners": "cgib", "set": {"boosting.lr": 1}}, "unknown learner in --set"),
        ({"set": {"descriptors.widht": 8}}, 'Did you mean "width"'),
        ({"set": {"descriptors.width": [8, 16]}}, "searches only cgib"),
        ({"prevalence": 0.1}, "yes-or-no"),
    ],
)
def test_learners_that_cannot_be_had_are_refused(options, tmp_path, request_, message):
    with pytest.raises(InputError, match=message):
        SearchInputs.from_options(SearchOptions(**options | request_, out=tmp_path / "run"))


def test_best_searches_the_other_learners_and_gives_more_seeds_to_the_weighty(options, tmp_path):
    request = options | {"set": {}, "preset": "best", "learners": "cgib,descriptors,boosting", "out": tmp_path / "run"}
    run, worker = search_in_process(**request)
    learner_trials, metadata = run.read_stage_log("learners").trials, graphtune.load(run).metadata
    assert Counter(trial.params["learner"] for trial in learner_trials) == {"descriptors": 2, "boosting": 2}
    for name, first in (("cgib", 1), ("descriptors", 2), ("boosting", 1)):
        members = [member for member in metadata.members if member.learner == name]
        weight = np.mean(list(run.summary["learners"][name]["weights"].values()))
        assert len(members) == first + round(4 * weight)
        if matching_trials := [trial for trial in learner_trials if trial.params["learner"] == name]:
            best = min(matching_trials, key=lambda trial: trial.best_epoch.val["rmse"])
            assert best.params.items() <= ({"learner": name} | members[0].settings).items()
    seeds = [
        (training.params["learner"], training.seed) for training in worker.stage_trainings if "fold" in training.params
    ]
    assert len(set(seeds)) == len(seeds)
    assert search_in_process(**request)[1].stage_trainings == []


@pytest.mark.parametrize("shared", [True, False])
def test_a_fold_starts_from_earlier_weights_only_if_they_saw_nothing_that_it_holds_out(blend, tmp_path, shared):
    solutes = SOLUTES[4:] if shared else ["Br" + "C" * length + "I" for length in range(1, 21)]
    rows = [[a, b, compute_energy(a, b)] for a in solutes for b in ("FC(F)(F)CO", "FC(F)(F)CN", "FC(F)(F)CS")]
    request = {
        "space": write_small_blend_space(tmp_path),
        "data": write_csv(tmp_path / "t.csv", rows),
        "learners": "cgib,boosting",
    }
    _, worker = search_in_process(**request, init=blend[0], out=tmp_path / "run")
    warm = {
        (training.params["learner"], training.params["fold"]) for training in worker.stage_trainings if training.is_warm
    }
    assert warm == {("cgib", fold) for fold in (["all"] if shared else ["all", 0, 1])}


def test_probabilities_follow_the_tables_own_share_or_the_prevalence(tmp_path, capsys):
    listed = [[a, b] for a, b, kind in make_typed_pairs() if a[-1] == b[-1] != "S"][::2]
    drugs = sorted({drug for pair in listed for drug in pair})
    all_pairs = list(itertools.combinations(drugs, 2))
    request = {
        "space": write_small_blend_space(tmp_path, "ddi"),
        "data": write_csv(tmp_path / "t.csv", listed, TYPED_PAIR_HEADER[:2]),
    }
    run, _ = search_in_process(**request, learners="cgib,boosting", quiet=False, out=tmp_path / "run")
    assert "unlisted does not mean safe" in capsys.readouterr().out
    model, positive_fraction = graphtune.load(run), len(listed) / len(all_pairs)
    assert model.metadata.prevalence == pytest.approx(positive_fraction)
    probabilities, test = model.predict(all_pairs), read_test_pairs(run)
    rows = [
        [test.names[a], test.names[b], int(y)] for a, b, y in zip(test.first, test.second, test.target, strict=True)
    ]
    expected = roc_auc_score(test.target, model.predict([row[:2] for row in rows]))
    assert run.summary["best"]["test"]["auroc"] == pytest.approx(expected)
    actual = graphtune.score(run, pd.DataFrame(rows, columns=["first", "second", "target"]))
    assert actual["scores"] == pytest.approx(run.summary["best"]["test"])
    (threshold,) = model.decision_thresholds.values()
    decisions = model.predict([row[:2] for row in rows]) > threshold
    assert actual["scores"]["f1"] == pytest.approx(f1_score(test.target, decisions))
    assert actual["scores"]["f1"] > 0.5
    errors = model.predict_details([("CCO", "OCC"), ("CCO", "CO")])["error"]
    assert ["molecules are the same" in error for error in errors] == [True, False]

    run, worker = search_in_process(**request, learners="cgib,boosting", prevalence=0.01, out=tmp_path / "run")
    assert worker.stage_trainings == []
    np.testing.assert_allclose(
        logit(graphtune.load(run).predict(all_pairs)) - logit(probabilities),
        logit(0.01) - logit(positive_fraction),
        atol=1e-4,
    )
    rescored = graphtune.score(run, pd.DataFrame(rows, columns=["first", "second", "target"]))
    assert rescored["scores"] == pytest.approx(actual["scores"])
    assert rescored["decision_thresholds"] == run.summary["decision_thresholds"] != actual["decision_thresholds"]
    assert main(["predict", str(run.path), str(request["data"]), "--out", str(tmp_path / "out.csv")]) == 0
    output = capsys.readouterr().out
    assert ("1.00%" in output, "does not mean safe" in output) == (True, True)


def test_classes_are_blended_and_scored(tmp_path):
    table = write_csv(tmp_path / "t.csv", make_typed_pairs()[::2], TYPED_PAIR_HEADER)
    run, _ = search_in_process(
        space=write_small_blend_space(tmp_path, "ddi"), data=table, keep_order=True, out=tmp_path / "run"
    )
    rows = [make_typed_pairs()[::2][row - 2] for row in read_test_pairs(run).row]
    is_correct = graphtune.load(run).predict([row[:2] for row in rows]) == [row[2] for row in rows]
    assert run.summary["best"]["test"]["accuracy"] == pytest.approx(is_correct.mean())
    assert is_correct.mean() > 0.8
    actual = graphtune.score(
        run, write_csv(tmp_path / "asked.csv", [*rows, ["CCO", "CCN", "another class"]], TYPED_PAIR_HEADER)
    )
    assert actual["scores"]["accuracy"] == pytest.approx(is_correct.sum() / (len(rows) + 1))
    assert set(pd.read_parquet(run.path / "out_of_fold.parquet")["blend"]) <= {row[2] for row in make_typed_pairs()}


def test_members_take_the_settings_of_tied_trials(options, tmp_path, monkeypatch):
    monkeypatch.setattr("graphtune.tuner.stages.blend_trainings.POINTS_PER_TIED_MEMBER", 1)
    # The values are too close to have an effect.
    settings = {"variant": "cgib", "lr": 0.01, "beta": [1e-6, 1e-7, 1e-8, 1e-9, 1e-10]}
    run, worker = search_in_process(
        **options | {"set": settings}, trials=5, repeats=2, no_prune=True, out=tmp_path / "run"
    )
    members = [item.params for item in worker.stage_trainings if item.params["fold"] == "all"]
    trial_numbers = [params["trial"] for params in members if params["learner"] == "cgib"]
    assert trial_numbers[0] == run.summary["best"]["trial"]
    assert 2 <= len(set(trial_numbers)) == len(trial_numbers) <= 4
