"""The scaling of targets, conditions and descriptors in each learner, on synthetic data."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from graphtune.models.pairs.learners.contract import get_config_class, get_learner_class, load_learner
from tests.samples import HEADER, ROWS, make_pairs, write_csv

TRAINING_SETTINGS = {"lr": 0.02, "epochs": 2, "validate_every": 2, "batch_size": 64}
CONFIGS = {
    "cgib": get_config_class("cgib")(dim=4, head="product", head_dim=16, descriptors=True, **TRAINING_SETTINGS),
    "descriptors": get_config_class("descriptors")(width=16, **TRAINING_SETTINGS),
    "boosting": get_config_class("boosting")(trees=30, lr=0.2, leaf_rows=2, feature_share=1),
}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    temperatures = 280 + 37 * np.arange(len(ROWS)) % 100
    # Multiples of 1/8 stay exact when an offset is added.
    rows = [[a, b, round(8 * y + kelvin) / 8, kelvin] for (a, b, y), kelvin in zip(ROWS, temperatures, strict=True)]
    return make_pairs(write_csv(tmp_path_factory.mktemp("scaling") / "data.csv", rows, [*HEADER, "T"]), extra=("T",))


def train_weights(config, pairs):
    torch.manual_seed(0)
    trainer = get_learner_class(config).create_trainer(config, pairs, "rmse", "cpu", 0)
    trainer.train_until_validation()
    return trainer.serialize_weights()


@pytest.mark.parametrize("name", ["boosting", "descriptors", "cgib"])
@pytest.mark.parametrize(("target_offset", "condition_offset"), [(1e9, 0), (0, 1e10)])
def test_an_offset_of_the_target_or_a_condition_does_not_change_the_fit(pairs, name, target_offset, condition_offset):
    config = CONFIGS[name]
    shifted_pairs = replace(pairs, target=pairs.target + target_offset, extra=pairs.extra + condition_offset)
    expected, actual = (
        load_learner(config, pairs.spec, train_weights(config, rows)).predict_outputs(rows)
        for rows in (pairs, shifted_pairs)
    )
    np.testing.assert_allclose(actual - target_offset, expected, atol=0.05)


@pytest.mark.parametrize("name", ["cgib", "descriptors"])
def test_a_warm_start_gives_the_source_outputs_on_the_new_target_scale(pairs, name):
    config = CONFIGS[name]
    source_descriptors = pairs.graphs.descriptors.copy()
    source_descriptors[:, 0] = 1  # the mass is constant in the source
    source_pairs = replace(pairs, graphs=replace(pairs.graphs, descriptors=source_descriptors))
    weights = train_weights(config, source_pairs)
    new_graphs = replace(pairs.graphs, descriptors=2 * pairs.graphs.descriptors)
    new_pairs = replace(pairs, graphs=new_graphs, target=3 * pairs.target + 7)
    trainer = get_learner_class(config).create_trainer(config, new_pairs, "rmse", "cpu", 0)
    trainer.load_initial_weights(weights)
    expected = 3 * load_learner(config, pairs.spec, weights).predict_outputs(new_pairs) + 7
    with torch.no_grad():
        actual = trainer.network.eval().predict_from_inputs(trainer.learner.inputs, new_pairs)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    moments = [value for key, value in trainer.network.state_dict().items() if key.endswith("scale.moments")]
    assert moments
    assert all(value[1, 0] > 0 for value in moments)  # the mass is still an input
