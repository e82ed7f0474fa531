import subprocess
import sys

import numpy as np
import pytest

from tests.samples import ROWS, compute_outputs, make_shards, make_trainer, write_csv


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return make_shards(write_csv(tmp_path_factory.mktemp("loop") / "t.csv"))


@pytest.mark.parametrize(
    "settings", [{"encoder": "mpnn"}, {"head": "product", "fragments": 64, "dropout": 0.2, "schedule": "cosine"}]
)
def test_a_restored_trainer_equals_an_uninterrupted_one(shards, settings):
    uninterrupted, interrupted, restored = (make_trainer(shards, **settings) for _ in range(3))
    expected = [uninterrupted.train_until_validation() for _ in range(3)]
    interrupted.train_until_validation()
    restored.restore_checkpoint(interrupted.create_checkpoint())
    actual = [restored.train_until_validation() for _ in range(2)]
    assert [(e.epoch, e.train, e.val, e.end) for e in actual] == [
        (e.epoch, e.train, e.val, e.end) for e in expected[1:]
    ]
    assert restored.serialize_weights() == uninterrupted.serialize_weights()


def test_a_model_can_fit_its_training_rows(shards):
    trainer = make_trainer(
        shards, epochs=40, head="product", head_dim=32, fragments=256, schedule="cosine", validate_every=40
    )
    trainer.train_until_validation()
    train = trainer.learner.train
    assert np.std(compute_outputs(trainer, train) - train.target) < 0.25 * train.target.std()


def test_a_condition_reaches_the_output(tmp_path):
    rows = [[a, b, t / 100, t] for i, (a, b, _) in enumerate(ROWS) for t in [250 + 37 * i % 100]]
    shards = make_shards(write_csv(tmp_path / "t.csv", rows, ["solute", "solvent", "y", "T"]), extra=("T",))
    assert (
        make_trainer(shards, epochs=25, validate_every=25, variant="cigin").train_until_validation().val["rmse"] < 0.1
    )


def test_a_flat_curve_cuts_the_learning_rate_and_then_stops(shards, monkeypatch):
    trainer = make_trainer(shards, epochs=99, patience=25, batch_size=200, variant="concat", layers=1)
    monkeypatch.setattr(trainer.learner, "validate", lambda: {"rmse": 1.0})
    curve = [trainer.train_until_validation() for _ in range(26)]
    assert [epoch.lr for epoch in curve] == pytest.approx([5e-3] * 22 + [5e-4] * 4)
    assert [epoch.end for epoch in curve] == [None] * 25 + ["no gain"]


def test_a_huge_learning_rate_ends_as_diverged(shards):
    assert make_trainer(shards, lr=1e30).train_until_validation().end == "diverged"


def test_training_from_shards_imports_neither_ray_nor_rdkit(shards, tmp_path):
    shards.write_directory(tmp_path / "shards")
    program = """
import pathlib, sys
from graphtune.datasets.shards import Shards
from graphtune.models.family import get_family
cgib = get_family("cgib")
shards = Shards.from_directory(pathlib.Path(sys.argv[1]))
cgib.create_trainer(cgib.config_class(dim=4), shards, "cpu", 0).train_until_validation()
sys.exit(bool({"ray", "rdkit"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "shards"]).returncode == 0
