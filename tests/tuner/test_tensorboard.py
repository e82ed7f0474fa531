"""The TensorBoard and Optuna exports of synthetic trial logs, read back through TensorBoard's HTTP API and Optuna."""

import json
import math
import tarfile
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client

from graphtune.models.epochs import EpochResult
from graphtune.models.family import get_family
from graphtune.tuner.parameter_space import ParameterSpace
from graphtune.tuner.reporting.optuna_study import export_study
from graphtune.tuner.reporting.tensorboard_log import EVENT_FILE, TensorBoardLog, write_tensorboard_files
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.trial_log import TrialLog

BETAS = [1e-10, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1]
GRID = {"variant": ["cgib", "cgib_cont"], "lr": [5e-5, 5e-4, 5e-3], "beta": BETAS, "tau": [0.2, 0.5, 1.0]}
SPACE = ParameterSpace(get_family("cgib").config_class, {}, GRID)
PARAMS = {"variant": "cgib", "lr": 5e-3, "beta": 1e-2}
FOLLOW_UP_PARAMS = [PARAMS | {"lr": 5e-2}, PARAMS | {"beta": 1e-11}, {"variant": "cigin", "lr": 5e-3}]


def record_scores(trial_log, trial, scores, status="completed", start_time=1e9):
    for epoch, score in enumerate(scores, trial.epoch_count + 1):
        result = EpochResult(epoch, 2.0, 0.1, {"loss": 1.0}, {} if score is None else {trial_log.metric: score})
        trial_log.record_epoch(trial, result, "node", start_time + 2 * epoch)
    if status:
        trial_log.end_trial(trial, status, "")
    return trial


def write_run(run_path, trials, metric="rmse", space=SPACE, repeat_count=1):
    """`trials` holds (params, scores) or (params, scores, status)."""
    trial_log = TrialLog(None, metric)
    tensorboard_log = TensorBoardLog(run_path / "tensorboard", space, metric, repeat_count)
    for params, *results in trials:
        tensorboard_log.write_trial(record_scores(trial_log, trial_log.start_trial(params), *results))
    return trial_log


def load_events(logdir):
    return EventMultiplexer(tensor_size_guidance={"scalars": 0}).AddRunsFromDirectory(str(logdir)).Reload()


def read_scalars(events, run_name, tag):
    return {point.step: point.tensor_proto.float_val[0] for point in events.Tensors(run_name, tag)}


def read_table(events):
    """Return the names of the columns that are visible by default, and the rows."""
    routes = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(events, ""))).get_plugin_apps()
    experiment = Client(routes["/experiment"]).post(data="{}").json
    request = {"sliceSize": 1000, "allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE"]}
    rows = [
        group["hparams"]
        | {metric["name"]["tag"]: metric["value"] for metric in group["metricValues"]}
        | {"status": group["sessions"][0]["status"]}
        for group in Client(routes["/session_groups"]).post(data=json.dumps(request)).json["sessionGroups"]
    ]
    columns = [column["name"] for column in experiment["hparamInfos"][:5]]
    return columns + [metric["name"]["tag"] for metric in experiment["metricInfos"][:5]], rows


def test_runs_under_one_logdir_keep_their_own_scores_and_have_every_visible_column(tmp_path):
    other_space = ParameterSpace(SPACE.config_class, {"lr": 1e-3, "beta": 1e-2}, {"dim": [8, 16]})
    write_run(tmp_path / "a/run", [(PARAMS, [1.5])])
    write_run(tmp_path / "b/run", [(PARAMS, [5.25])])
    write_run(tmp_path / "c/run", [({"dim": 8}, [0.75])], "auroc", other_space)
    columns, rows = read_table(load_events(tmp_path))
    assert [row["best/val_score"] for row in rows] == [1.5, 5.25, 0.75]
    assert all(row.keys() >= set(columns) for row in rows)


def test_repeats_are_averaged_within_their_run_only(tmp_path):
    write_run(tmp_path / "a/run", [(PARAMS, [1.0]), (PARAMS, [2.0])], repeat_count=2)
    write_run(tmp_path / "b/run", [(PARAMS, [5.0]), (PARAMS, [7.0])], repeat_count=2)
    assert sorted(row["best/val_score"] for row in read_table(load_events(tmp_path))[1]) == [1.5, 6.0]


def test_unused_and_out_of_grid_settings_have_distinct_coordinates(tmp_path):
    points = [PARAMS | {"variant": "cgib_cont", "beta": 1e-10, "tau": 0.5}, *FOLLOW_UP_PARAMS]
    write_run(tmp_path, [(params, [1.0]) for params in points])
    columns, rows = read_table(load_events(tmp_path))
    assert columns[:5] == ["Run", "log10_beta", "log10_lr", "tau", "variant"]
    assert [row["log10_beta"] for row in rows] == [-10, -2, -11, -12]
    assert [row["beta"] for row in rows] == [1e-10, 1e-2, 1e-11, 0]
    assert [row["tau"] for row in rows] == [0.5, 0, 0, 0]


def test_rows_give_the_status_and_the_epoch_of_the_score(tmp_path):
    outcomes = [([3, 1, 2], "completed"), ([4, 5], "pruned"), ([None], "diverged"), ([], "failed"), ([6], None)]
    write_run(tmp_path, [(PARAMS, *outcome) for outcome in outcomes])
    names = ("status", "best/val_score", "best/epoch", "trial/epochs", "trial/completed")
    assert [tuple(map(row.get, names)) for row in read_table(load_events(tmp_path))[1]] == [
        ("STATUS_SUCCESS", 1, 2, 3, 1),
        ("STATUS_SUCCESS", 4, 1, 2, 0),
        ("STATUS_FAILURE", None, None, None, 0),
        ("STATUS_FAILURE", None, None, None, 0),
        ("STATUS_UNKNOWN", 6, 1, 1, 0),
    ]


def test_a_running_reader_follows_a_resume_and_a_restart(tmp_path):
    trial_log = write_run(tmp_path, [(PARAMS, [3, 1], None)])
    events, tensorboard_log = load_events(tmp_path), TensorBoardLog(tmp_path / "tensorboard", SPACE, "rmse")
    tensorboard_log.write_trial(record_scores(trial_log, trial_log.trials[0], [2], "pruned"))
    assert read_scalars(events.Reload(), "tensorboard/trial_000", "val/rmse") == {1: 3, 2: 1, 3: 2}

    trial = trial_log.restart_trial(trial_log.trials[0])
    tensorboard_log.write_trial(trial)
    tensorboard_log.write_trial(record_scores(trial_log, trial, [5, 4], start_time=2e9))
    for reader in (events.Reload(), load_events(tmp_path)):
        assert read_scalars(reader, "tensorboard/trial_000", "val/rmse") == {1: 5, 2: 4}
        (row,) = read_table(reader)[1]
        assert (row["best/val_score"], row["trial/completed"]) == (4, 1)


def test_a_stored_blend_gets_its_trainings_and_final_scores(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/0.3.0/blend.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run, unrelated_path = Run(tmp_path / "run"), tmp_path / "unrelated.txt"
    unrelated_path.write_text("unchanged")
    for name in ("trial_000", "scores/learner_removed"):
        (run.path / "tensorboard" / name).mkdir(parents=True)
        (run.path / "tensorboard" / name / EVENT_FILE).symlink_to(unrelated_path)

    write_tensorboard_files(run)

    events, summary = load_events(run.path / "tensorboard"), run.summary
    metric = summary["metric"]
    expected_scores = {"model": summary["best"]["test"][metric]}
    expected_scores |= {f"learner_{name}": scores["test"][metric] for name, scores in summary["learners"].items()}
    for name, score in expected_scores.items():
        assert read_scalars(events, f"scores/{name}", f"test/{metric}") == {0: pytest.approx(score)}
    trainings = run.read_stage_log("folds").trials
    names = sorted(name for name in events.Runs() if name.startswith("folds/"))
    assert trainings
    for name, training in zip(names, trainings, strict=True):
        assert training.params["learner"] in name
        assert (f"folds/val/{metric}" in events.Runs()[name]["tensors"]) == (training.params["fold"] != "all")
    assert len(read_table(events)[1]) == summary["trials"]
    assert "scores/learner_removed" not in events.Runs()
    assert unrelated_path.read_text() == "unchanged"


def load_study(path, name):
    return optuna.load_study(study_name=name, storage=JournalStorage(JournalFileBackend(str(path))))


def test_the_study_has_durations_and_follow_up_values(tmp_path):
    trial_log = write_run(tmp_path, [(params, [2, 1], None) for params in FOLLOW_UP_PARAMS])
    record_scores(trial_log, trial_log.trials[0], [1], start_time=1.5e9)  # resumed much later
    export_study(tmp_path / "optuna.log", "search", SPACE, trial_log)
    trials = load_study(tmp_path / "optuna.log", "search").trials
    assert [trial.params for trial in trials] == FOLLOW_UP_PARAMS
    assert [trial.duration.total_seconds() for trial in trials] == [6, 4, 4]
    assert trials[0].datetime_start.timestamp() == 1e9


def test_importances_include_pruned_trials_at_an_equal_epoch(tmp_path):
    points = [PARAMS | {"lr": lr, "beta": beta} for beta in BETAS for lr in GRID["lr"]]
    scores = [-math.log10(params["lr"]) + (index * 8 % 21) / 1000 for index, params in enumerate(points)]
    trials = [(params, [9, score], "pruned") for params, score in zip(points, scores, strict=True)]
    trials[0] = (points[0], [9, scores[0], 0.1], "completed")
    export_study(tmp_path / "optuna.log", "search", SPACE, write_run(tmp_path, trials))
    study = load_study(tmp_path / "optuna.log", "search at epoch 2")
    assert [trial.value for trial in study.get_trials(states=[TrialState.COMPLETE])] == scores
    assert next(iter(optuna.importance.get_param_importances(study))) == "lr"
