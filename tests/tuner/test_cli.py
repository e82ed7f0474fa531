"""Commands that start no Ray."""

import subprocess
import sys

import pytest

from graphtune.tuner.cli.arguments import build_parser
from graphtune.tuner.cli.commands import main
from graphtune.tuner.search.options import SearchOptions
from tests.samples import ROWS, read_csv, write_csv


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("search --space dd", 'Did you mean "ddi"'),
        ("search --space ddi --trails 3", "--trails"),
        ("search --space ddi --dataset aids", "unknown ddi dataset"),
        ("search --space ddi --target y", "needs --data"),
        ("search --space ddi --data missing.csv", "missing.csv"),
        ("search --space ddi --data t.csv --time-budget soon", "not a duration"),
        ("search --space ddi --data t.csv --set learning_rate", "KEY=VALUE"),
        ("search --space ddi --data t.csv --set dims=3", 'Did you mean "dim"'),
        ("search --space ddi --data t.csv --set shared=false", "unordered"),
        ("search --space ddi --data t.csv --cpus-per-trial 9999", "9999 CPU"),
        ("search --space ddi --data t.csv --out .", "not a run directory"),
        ("search --space ddi --data t.csv --cluster none.yaml", "none.yaml"),
        ("predict nowhere t.csv --out p.csv", "holds no model"),
        ("evaluate nowhere", "not a run directory"),
    ],
)
def test_bad_input_exits_2_with_a_short_message_and_writes_nothing(command, message, capsys, tmp_path):
    assert main(command.split()) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) <= 2
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_a_dry_run_shows_the_plan(capsys, tmp_path):
    assert (
        main(["search", "--space=solvation", "--data=t.csv", "--gpus-per-trial=0", "--max-concurrent=2", "--dry-run"])
        == 0
    )
    plan = capsys.readouterr().out
    assert all(
        text in plan
        for text in ('regression of "energy"', "quick:", "4 trials from a grid of 140 points", "tensorboard --logdir")
    )
    assert not (tmp_path / "runs").exists()


def test_prepare_exports_the_split_and_the_dropped_rows(tmp_path):
    write_csv(tmp_path / "t.csv", [*ROWS, ["CCO", "gas", 1]])
    assert main(["prepare", "--space", "solvation", "--data", "t.csv", "--export", "e.csv"]) == 0
    rows = read_csv(tmp_path / "e.csv")
    assert list(rows[0]) == ["first", "second", "target", "split"]
    assert sorted(float(row["target"]) for row in rows) == sorted(row[2] for row in ROWS)
    assert {row["split"] for row in rows} == {"train", "val", "test"}
    assert read_csv(tmp_path / "e-audit.csv")[0]["row"] == str(len(ROWS) + 2)


def test_list_shows_dataset_availability(capsys, monkeypatch):
    monkeypatch.delenv("GRAPHTUNE_DATA", raising=False)
    assert main(["list"]) == 0
    states = {words[0]: words[1] for line in capsys.readouterr().out.splitlines() if len(words := line.split()) > 1}
    assert [states[name] for name in ("demo", "chchminer", "mnsol")] == ["present", "downloads", "missing"]


def test_search_options_round_trip_through_arguments():
    search_options = SearchOptions(
        "ddi", data="a b.csv", target="-log K", extra=["T", "x"], no_prune=True, seed=1, trials=1, time_budget="1h30m"
    )
    options = vars(build_parser().parse_args(["search", *search_options.to_arguments()]))
    del options["command"]
    assert SearchOptions(**options) == search_options
    assert search_options.time_budget_seconds == 5400


def test_the_command_line_starts_without_heavy_imports():
    program = "import sys; from graphtune.tuner.cli.commands import main; main(['list']); "
    program += "sys.exit(bool({'torch', 'ray', 'rdkit', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
