"""The commands of docs/solubility-tutorial.md, on a synthetic table and with short searches in this process."""

import shlex
import subprocess

from graphtune.tuner.cli.commands import main
from tests.samples import compute_energy, read_csv, write_csv
from tests.test_project import read_code_blocks
from tests.tuner.in_process import use_in_process_worker

PARACETAMOL = "CC(=O)Nc1ccc(O)cc1"
SOLUTES = [PARACETAMOL, *("C" * length + end for length in range(2, 12) for end in ("N", "Cl", "S", "C#N", "Br"))]
SOLVENTS = ["O", "CO", "CCO", "CC(C)=O", "CC#N", "Cc1ccccc1"]
SHORT_SEARCH = ["--trials", "1", "--learners", "descriptors", "--epochs", "2"]


def run_commands(script):
    """Run `graphtune` in this process, and each other line in a shell that has the variables assigned so far."""
    assignments = []
    for line in script.replace("\\\n", "").splitlines():
        if line.startswith("graphtune "):
            arguments = shlex.split(line)[1:]
            assert main(arguments + (SHORT_SEARCH if arguments[0] == "search" else [])) == 0, line
        elif "=" in line.split()[0]:
            assignments.append(line)
        else:
            subprocess.run(["bash", "-ec", "\n".join([*assignments, line])], check=True)


def test_the_tutorial_closes_the_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Each solute has an offset that its structure does not determine, and paracetamol has the largest.
    offsets = {solute: index * 3 % 7 - 3 for index, solute in enumerate(SOLUTES)} | {PARACETAMOL: 6}
    rows = [
        [solute, solvent, compute_energy(solute, solvent) / 10 + offsets[solute], "train", temperature]
        for solute in SOLUTES
        for solvent in SOLVENTS
        for temperature in (298, 310)
    ]
    write_csv(tmp_path / "solubility.csv", rows, ["first", "second", "target", "split", "temperature"])
    with use_in_process_worker():
        run_commands("".join(read_code_blocks("solubility-tutorial.md", "sh")))
    assert [len(read_csv(tmp_path / name)) for name in ("best.csv", "next.csv", "measured.csv")] == [3, 1, 1]
    before = {row["second"]: float(row["prediction"]) for row in read_csv(tmp_path / "best.csv")}
    after = {row["second"]: float(row["prediction"]) for row in read_csv(tmp_path / "updated.csv")}
    errors_before, errors_after = ([abs(values[solvent] - 6) for solvent in before] for values in (before, after))
    assert sum(errors_after) < sum(errors_before) / 2
    assert "graphtune predict" in (tmp_path / "runs/grown/model/README.md").read_text()
