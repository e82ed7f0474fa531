"""The leak check of `--init`, with a frozen run of release 0.3.0 as the source."""

import tarfile
from pathlib import Path

import pytest

from graphtune import InputError
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.prepare import prepare_shards
from graphtune.tuner.search.grown_table import prepare_grown_shards
from graphtune.tuner.search.warm_start import WarmStart
from graphtune.tuner.store.run_directory import Run
from tests.samples import make_shards, write_csv

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "0.3.0" / "targets.tar.xz"
SOLVENTS = ["FC(F)(F)" + "C" * length for length in range(1, 5)]
NEW_SOLUTES = ["Br" + "C" * length + "I" for length in range(1, 13)]


@pytest.mark.parametrize(
    ("test_solute", "is_leak"),
    [("Oc1ccccc1", True), ("CC(N)C(=O)O", True), ("[Na+].[O-]c1ccccc1", True), ("ICCI", False)],
    ids=["same molecule", "stereoisomer", "salt", "new molecule"],
)
def test_a_split_column_must_not_hold_out_a_skeleton_of_the_source(tmp_path, test_solute, is_leak):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    splits = dict.fromkeys(NEW_SOLUTES[:-2], "train") | dict.fromkeys(NEW_SOLUTES[-2:], "val") | {test_solute: "test"}
    rows = [[a, b, len(a) + len(b) / 3, split] for a, split in splits.items() for b in SOLVENTS]
    shards = make_shards(
        write_csv(tmp_path / "new.csv", rows, ["solute", "solvent", "y", "split"]), split_column="split"
    )
    start = WarmStart.from_run(tmp_path / "run", "descriptors", shards)
    assert ("1 of the 3 molecules" in (start.describe_molecule_leak(shards) or "")) == is_leak
    assert start.has_seen_held_out("cgib", shards) == is_leak
    assert "featuriser version 2" in start.notes[0]


def test_a_held_out_pair_must_not_be_a_salt_of_a_source_pair(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    source = Run(tmp_path / "run").read_shards()
    columns = Pairs.from_shards(source).select_split("train").to_columns()
    solvent = columns["second"][columns["first"].index("Oc1ccccc1")]
    rows = [
        [solute, SOLVENTS[0], len(solute) / 3, "train" if index > 1 else "val"]
        for index, solute in enumerate(NEW_SOLUTES)
    ]
    rows += [["[Na+].[O-]c1ccccc1", solvent, 1, "test"], ["ICCI", solvent, 2, "test"]]
    shards = make_shards(
        write_csv(tmp_path / "new.csv", rows, ["solute", "solvent", "y", "split"]), split_column="split"
    )
    with pytest.raises(InputError, match="1 of the examples"):
        WarmStart.from_run(tmp_path / "run", "descriptors", shards)


def test_a_grown_table_keeps_the_splits_of_a_released_run(tmp_path):
    def list_rows(shards):
        columns = Pairs.from_shards(shards).to_columns()
        return set(zip(columns["first"], columns["second"], columns["split"], strict=True))

    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    source_rows = list_rows(Run(tmp_path / "run").read_shards())
    expected_rows = source_rows | {("ICCI", "O", "train")}
    rows = [[solute, solvent, len(solute)] for solute, solvent, _ in expected_rows]
    config = DatasetConfig(data=write_csv(tmp_path / "new.csv", rows), roles=("solute", "solvent"), task="regression")
    shards = prepare_grown_shards(tmp_path / "run", "descriptors", config, prepare_shards(config))
    assert list_rows(shards) == expected_rows
    start = WarmStart.from_run(tmp_path / "run", "descriptors", shards, is_grown=True)
    assert start.describe_molecule_leak(shards) is None
