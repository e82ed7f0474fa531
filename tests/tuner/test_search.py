"""Real searches on a private Ray."""

import ipaddress
import json
import logging
import os
import re
import shutil
import signal
import time
from contextlib import suppress

import numpy as np
import optuna
import pandas as pd
import psutil
import pytest
import ray
from optuna.storages.journal import JournalFileBackend, JournalStorage
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import graphtune
from graphtune.datasets.pairs.data import Pairs
from graphtune.tuner.cli.commands import main
from graphtune.tuner.reporting.progress import ProgressReporter
from graphtune.tuner.store.run_directory import Run
from tests.samples import ROWS, read_csv, write_csv
from tests.tuner.processes import (
    TINY_MODEL_FLAGS,
    UNBLENDED_SPACE,
    SearchProcess,
    filter_events,
    filter_running,
    read_curves,
    read_log_records,
    wait_until,
)

HEADER = ["solute", "solvent", "<script>$x$</script>"]
FLAGS = ["--epochs=16", "--max-concurrent=1", "--set=lr=5e-3,1e-5,1e30", "--set=beta=1e-3,1e-2", "--set=variant=cgib"]
FLAGS += ["--stack-size=1"]  # so that a kill falls between two trials' ends, and an extension changes no stack


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("search") / "t.csv", [*ROWS, ["CCO", "<img src=x>", 1]], HEADER)


@pytest.fixture(scope="module")
def finished_search(table):
    """An undisturbed search, with its output and every address that its processes used."""
    addresses = set()
    (temporary := table.with_name("too long for the path of a socket" * 2)).mkdir()
    with SearchProcess(
        table, table.with_name("uninterrupted"), *FLAGS, "--trials", "6", env={"TMPDIR": str(temporary)}
    ) as search:

        def record_addresses():
            for process in search.list_processes():
                with suppress(psutil.Error):
                    addresses.update(
                        endpoint.ip
                        for connection in process.net_connections()
                        for endpoint in (connection.laddr, connection.raddr)
                        if endpoint
                    )
            time.sleep(0.5)
            return search.driver.poll() is not None

        wait_until(record_addresses)
        return Run(search.out), search.wait_for_exit(), addresses


def rerun_search(table, out, *flags):
    arguments = ["search", "--space", str(UNBLENDED_SPACE), "--data", str(table), "--out", str(out)]
    return main([*arguments, *TINY_MODEL_FLAGS, *FLAGS, *flags])


def test_a_search_prunes_survives_divergence_and_saves_its_best(finished_search):
    run, output, _ = finished_search
    summary, trials = run.summary, read_csv(run.path / "trials.csv")
    assert (summary["status"], summary["preset"], summary["metric"]) == ("complete", "quick", "rmse")
    assert {trial["status"] for trial in trials} == {"completed", "pruned", "diverged"}
    assert len({(trial["lr"], trial["beta"]) for trial in trials}) == len(trials) == 6
    assert summary["epochs_spent"] == sum(int(trial["epochs"]) for trial in trials)
    assert summary["best"]["val"]["rmse"] == pytest.approx(min(float(t["val_rmse"] or "inf") for t in trials))
    assert summary["best"]["test"]["rmse"] < summary["baselines"]["mean"]["test"]["rmse"]
    assert len(list(run.checkpoints.directory.iterdir())) <= 2
    assert all(re.match(r"$|trial \d|\d+ of \d|[A-Z][a-z ]{9}  ", line) for line in output.splitlines()), output


def test_the_saved_model_gives_the_reported_scores(finished_search):
    run = finished_search[0]
    for split in ("val", "test"):
        pairs = Pairs.from_shards(run.read_shards()).select_split(split)
        errors = graphtune.load(run).predict([ROWS[row - 2][:2] for row in pairs.row]) - pairs.target
        assert np.sqrt(np.mean(errors**2)) == pytest.approx(run.summary["best"][split]["rmse"], rel=1e-4)


def test_a_local_search_uses_loopback_only(finished_search):
    addresses = [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in finished_search[2]]
    assert addresses
    assert all(address.is_loopback for address in addresses), addresses


def test_tensorboard_and_optuna_get_every_curve(finished_search):
    run = finished_search[0]
    best = run.summary["best"]
    accumulator = EventAccumulator(str(run.path / "tensorboard" / f"trial_{best['trial']:03}")).Reload()
    assert {"train/compression", "train/partner", "train/lr", "train/kept", "val/rmse"} <= set(
        accumulator.Tags()["scalars"]
    )
    assert accumulator.Scalars("best/val_rmse")[-1].value == pytest.approx(best["val"]["rmse"])
    assert "_hparams_/session_start_info" in accumulator.PluginTagToContent("hparams")
    storage = JournalStorage(JournalFileBackend(str(run.path / "optuna.log")))
    study = optuna.load_study(study_name=run.summary["space"], storage=storage)
    assert study.trials[best["trial"]].value == best["val"]["rmse"]


def test_the_report_is_self_contained_and_escapes_user_text(finished_search):
    (finished_search[0].path / "report.html").unlink()
    page = graphtune.report(finished_search[0]).read_text()
    assert "&lt;script&gt;" in page
    assert "&lt;img src=x&gt;" in page
    assert "<script" not in page
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count("<figure>") >= 3


def test_another_search_is_refused_and_the_same_one_repairs_its_shards(finished_search, table, tmp_path, capsys):
    out = shutil.copytree(finished_search[0].path, tmp_path / "run")
    assert rerun_search(table, out, "--seed", "1") == rerun_search(table, out, "--set", "layers=1") == 2
    assert rerun_search(write_csv(tmp_path / "other.csv", ROWS[1:]), out) == 2
    assert re.findall(r"different (.*)\. Choose", capsys.readouterr().err) == ["seed", "layers", "data"]
    (out / "shards" / "graphs-0000.parquet").write_text("damaged")
    assert rerun_search(table, out) == 0
    assert Run(out).read_shards().tables == finished_search[0].read_shards().tables
    assert (read_curves(out), Run(out).summary["best"]) == (
        read_curves(finished_search[0].path),
        finished_search[0].summary["best"],
    )


def test_a_search_killed_interrupted_and_extended_equals_an_undisturbed_one(finished_search, table, tmp_path, capsys):
    out = tmp_path / "run"
    with SearchProcess(table, out, *FLAGS, "--trials", "5") as search:
        search.wait_until(lambda records: len(filter_events(records, "epoch")) >= 5)
        # Kill the worker during the first trial: between two trials, its death would reopen none.
        next(process for process in search.list_processes() if "ImplicitFunc" in " ".join(process.cmdline())).kill()
        search.wait_until(lambda records: filter_events(records, "reopen") and filter_events(records, "end"))
        search.driver.send_signal(signal.SIGSTOP)  # or the search could finish while the second one is refused
        processes = search.list_processes()
        assert rerun_search(table, out) == 2
        assert "another graphtune is working" in capsys.readouterr().err
        search.driver.kill()
        wait_until(lambda: not filter_running(processes), timeout_seconds=30)
    with (out / "ledger.jsonl").open("a") as log_file:
        log_file.write('{"event": "epo')
    epoch_count = len(filter_events(read_log_records(out), "epoch"))
    with SearchProcess(table, out, *FLAGS, "--trials", "5") as search:
        search.wait_until(lambda records: len(filter_events(records, "epoch")) > epoch_count)
        os.killpg(search.driver.pid, signal.SIGINT)
        assert "same command to resume" in search.wait_for_exit(130)
    assert Run(out).summary["status"] == "interrupted"
    assert np.isfinite(graphtune.load(out).predict([("CCO", "O")])).all()

    assert rerun_search(table, out, "--trials", "6") == 0

    assert read_curves(out) == read_curves(finished_search[0].path)
    assert len(filter_events(read_log_records(out), "end")) == 6
    assert (out / "model/weights.safetensors").read_bytes() == (
        finished_search[0].path / "model/weights.safetensors"
    ).read_bytes()
    steps = [
        point.step for point in EventAccumulator(str(out / "tensorboard" / "trial_000")).Reload().Scalars("val/rmse")
    ]
    assert steps == list(range(1, 17))


def test_evaluate_cross_validates_and_resumes(finished_search, tmp_path, capsys):
    out = shutil.copytree(finished_search[0].path, tmp_path / "run")
    assert main(["evaluate", str(out), "--repeats", "1"]) == 0
    first = json.loads((out / "evaluation.json").read_text())
    errors = [run["test"]["rmse"] for run in first["runs"]]
    assert len(set(errors)) == 5
    assert first["test"]["rmse"] == pytest.approx({"mean": np.mean(errors), "deviation": np.std(errors, ddof=1)})
    assert "the paper has no figure" in capsys.readouterr().out
    (log_file,) = out.glob("evaluation/*/ledger.jsonl")
    recorded = log_file.read_bytes()
    assert graphtune.evaluate(out, 1, quiet=True)["runs"] == first["runs"]
    assert log_file.read_bytes() == recorded


def test_a_time_budget_truncates_a_long_epoch_saves_a_model_and_restores_logging(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(
        ProgressReporter, "update_progress", lambda *_, **__: logging.getLogger("host").warning("from the host")
    )
    caplog.set_level(logging.DEBUG, "optuna")
    caplog.set_level(logging.WARNING, ray.__name__)  # importing Ray sets its level, so that comes first
    frame = pd.DataFrame([[a, b, "yes" if y > 0 else "no"] for a, b, y in ROWS], columns=["a", "b", "y"])
    endless_settings = {"validate_every": 1_000_000, "dim": 4, "head_dim": 8, "fragments": 0}
    run = graphtune.search(
        "ddi", data=frame, out=tmp_path / "run", epochs=1_000_000, set=endless_settings, time_budget=20, quiet=True
    )
    assert run.summary["status"] == "complete"
    assert {trial["reason"] for trial in read_csv(run.path / "trials.csv")} == {"time budget"}
    assert 0 < graphtune.load(run).predict([("CCO", "O")])[0] < 1
    assert re.search("The model lacks cgib|No fold was finished", (run.path / "report.html").read_text())
    assert "from the host" in caplog.messages
    assert (optuna.logging.get_verbosity(), logging.getLogger("ray").level) == (logging.DEBUG, logging.WARNING)
