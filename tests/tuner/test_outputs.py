"""Output paths, and the cell types of output tables."""

import errno
import re
import shutil
import tarfile
from pathlib import Path
from unittest.mock import patch

import openpyxl
import pyarrow.parquet as pq
import pytest

import graphtune
from graphtune import InputError, RunError
from graphtune.datasets.io.output import write_table
from graphtune.output_paths import require_output_directory, require_output_file
from graphtune.storage import stage_model_directory
from graphtune.tuner.cli.commands import main
from tests.samples import HEADER, ROWS
from tests.tuner.in_process import use_in_process_worker


@pytest.fixture(autouse=True)
def run_directory(tmp_path, monkeypatch):
    """The working directory has a stored `run`, its copy `other`, a `link` to other/shards, and `in.csv`."""
    with tarfile.open(Path(__file__).parents[1] / "fixtures/0.2.0/cgib.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    shutil.copytree("run", "other")
    Path("link").symlink_to("other/shards")
    write_table(Path("in.csv"), HEADER, ROWS)
    return tmp_path / "run"


def test_every_file_of_a_run_is_reserved(run_directory):
    for path in run_directory.rglob("*"):
        with pytest.raises(InputError, match="reserved"):
            require_output_file(path, (path.suffix,))


@pytest.mark.parametrize(
    "command",
    [
        "score run in.csv --out run/run.json",
        "score run in.csv --out link/../summary.json",
        "predict run in.csv --out other/missing/../trials.csv",
        "screen run a.smi b.smi --out link/examples-0000.parquet",
        "explain run CCO O --out other/model/model.json",
        "prepare --space solvation --data in.csv --export other/trials.csv",
        "refit run --out other/finals",
    ],
)
def test_commands_refuse_a_reserved_output(command, capsys):
    assert main(command.split()) == 2
    assert "is reserved by the run or model" in capsys.readouterr().err


def test_a_users_output_can_be_replaced():
    for name in ("run/scores.json", "run/model/scores.json", "run.json", "model.json", "summary.json"):
        Path(name).write_text('{"format": 1, "rows": 3}')
        require_output_file(Path(name), (".json",))


@pytest.mark.parametrize("out", [".", "missing/..", "in.csv", "in.csv/model"])
def test_an_unusable_output_directory_is_refused(out):
    with pytest.raises(InputError, match="Choose another --out"):
        require_output_directory(Path(out))


def test_refit_writes_to_the_working_directory(run_directory, monkeypatch):
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    with use_in_process_worker():
        graphtune.refit(run_directory, ".", quiet=True)
    assert graphtune.load(".").metadata.spec == graphtune.load(run_directory).metadata.spec


def test_a_model_that_cannot_be_copied_is_kept(tmp_path):
    def save_model():
        with stage_model_directory(Path("other")) as staging_directory:
            (staging_directory / "weights.safetensors").write_text("trained")
            (staging_directory / "run.json").write_text("conflict")

    with patch("tempfile.tempdir", str(tmp_path)), pytest.raises(RunError) as raised:
        save_model()
    assert Path(re.search("is in (.*):", str(raised.value))[1], "weights.safetensors").read_text() == "trained"
    assert Path("other/run.json").read_bytes() == Path("run/run.json").read_bytes()
    assert not Path("other/weights.safetensors").exists()


def test_a_full_disk_under_excel_output_is_reported(capsys):
    with patch("zipfile.ZipFile.write", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        assert main(["prepare", "--space", "solvation", "--data", "in.csv", "--export", "out.xlsx"]) == 1
    assert "free some space" in capsys.readouterr().err
    assert not list(Path().glob("*out.xlsx"))


def test_input_numbers_stay_numbers_and_identifiers_stay_text():
    Path("typed.csv").write_text(
        "solute,solvent,count,mass,code,barcode,note,assay\n"
        "CCO,O,3,1e-05,007,12345678901234567890,=1+1,2.5\n"
        "CCC,O,,-46.07,12,5,12E3,pending\n"
    )
    model = graphtune.load("run")
    for name in ("out.xlsx", "out.parquet"):
        model.predict_file("typed.csv", name, first="solute", second="solvent")
    expected = [[3, 1e-05, "007", "12345678901234567890", "=1+1", 2.5], [None, -46.07, "12", "5", "12E3", "pending"]]
    assert [list(row[2:8]) for row in openpyxl.load_workbook("out.xlsx").active.values][1:] == expected
    expected[0][-1] = "2.5"
    table = pq.read_table("out.parquet")
    assert [list(row.values())[2:8] for row in table.to_pylist()] == expected
    assert table["count"].type == "int64"
