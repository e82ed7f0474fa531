"""ESAN's network with `--extra` and `--weight`."""

import numpy as np
import pytest

from graphtune.datasets.pairs.data import Pairs
from graphtune.models.esan.config import EsanConfig
from graphtune.models.family import get_family
from tests.samples import make_shards, write_csv


def test_the_network_learns_the_weighted_mean_at_each_condition(tmp_path):
    """Each synthetic molecule has two targets at each temperature, 4 apart and weighted 3 to 1."""
    molecules = ["C" * length + end for length in range(1, 5) for end in ("O", "N", "F", "S", "Cl")]
    cases = [(kelvin, weight, kelvin / 10 + offset) for kelvin in (280, 340) for weight, offset in ((3, 0), (1, 4))]
    path = write_csv(
        tmp_path / "t.csv", [[smiles, *case] for smiles in molecules for case in cases], ["smiles", "T", "w", "y"]
    )
    shards = make_shards(path, examples="graphs", target="y", extra=("T",), weight="w")
    config = EsanConfig(dim=16, layers=1, batch_size=64, epochs=100, patience=100, lr=1e-2)
    trainer = get_family("esan").create_trainer(config, shards.drop_test_rows(), "cpu", 0)
    while not trainer.train_until_validation().end:
        pass
    train = Pairs.from_shards(shards).select_split("train")
    outputs = trainer.network.eval().predict_outputs(train)
    means = [np.mean(outputs[train.extra[:, 0] == kelvin]) for kelvin in (280, 340)]
    assert means == pytest.approx([29, 35], abs=0.4)
