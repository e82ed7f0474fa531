"""The shipped weights, their transfer to a table, and the command that builds them."""

import shutil
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphtune.datasets.graphs.featuriser import FEATURISER_VERSION
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.mixtures import Mixtures
from graphtune.models.family import get_family
from graphtune.models.pairs.learners.config import BoostingConfig
from graphtune.models.pairs.learners.contract import get_config_class, load_learner
from graphtune.models.pretrained import build, weights
from graphtune.models.pretrained.solvation_features import SolvationFeatures
from graphtune.models.pretrained.transfer import fit_output_weights
from tests.samples import HEADER, ROWS, SOLVENTS, make_pairs, make_shards, write_csv

NAME = "solvation-1"
NETWORKS = ["cgib", "descriptors", "fingerprint"]
# Measured hydration free energies in kcal/mol, from the literature.
HYDRATION_ENERGIES = {"CCCCCC": 2.5, "c1ccccc1": -0.9, "CCOC(C)=O": -3.0, "CCO": -5.0, "CC(N)=O": -9.7}


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return make_shards(write_csv(tmp_path_factory.mktemp("table") / "table.csv"))


def build_config(learner, **settings):
    return get_config_class(learner)(**weights.read_weights_metadata(NAME).settings[learner] | settings)


def compute_initial_outputs(config, shards):
    pairs = Pairs.from_shards(shards).select_split("train")
    trainer = get_family(config.learner).create_trainer(config, shards, "cpu", seed=0)
    return pairs.target, load_learner(config, pairs.spec, trainer.serialize_weights()).predict_outputs(pairs)


def test_the_shipped_weights_are_small_and_follow_the_build_settings():
    metadata = weights.read_weights_metadata(NAME)
    assert (metadata.settings, metadata.featuriser_version) == (build.SETTINGS, FEATURISER_VERSION)
    assert sum(path.stat().st_size for path in weights.get_weights_directory(NAME).parent.glob("*/*.safetensors")) < 5e6


@pytest.mark.parametrize("learner", NETWORKS)
def test_the_shipped_networks_predict_hydration_energies(learner, shards):
    pairs = Pairs.from_shards(shards)
    graphs = build.MoleculeFeaturiser(descriptors=True).try_build_graphs([*HYDRATION_ENERGIES, "O"])
    members = np.column_stack([np.arange(5), np.full(5, 5)])
    packed = type(pairs.graphs).from_graphs(graphs)
    rows = Pairs.from_unlabelled(pairs.spec, packed, [], members, None, np.zeros((5, 0)), np.arange(5))
    tensors = safetensors.numpy.load(weights.read_weights(NAME, learner))
    tensors.pop(weights.PROBES_KEY, None)
    network = load_learner(build_config(learner), pairs.spec, safetensors.numpy.save(tensors))
    assert network.predict_outputs(rows) == pytest.approx(list(HYDRATION_ENERGIES.values()), abs=1.2)


def test_trials_share_an_output_fit_only_for_equal_rows(shards, tmp_path):
    negated_shards = make_shards(write_csv(tmp_path / "negated.csv", [[a, b, -y] for a, b, y in ROWS]))
    configs = [build_config("cgib", pretrained=NAME, lr=lr) for lr in (1e-3, 1e-4)]
    with patch("graphtune.models.pairs.learners.network.fit_output_weights", wraps=fit_output_weights) as fit:
        negated = compute_initial_outputs(configs[0], negated_shards)[1]
        fit.reset_mock()
        first, second = (compute_initial_outputs(config, shards)[1] for config in configs)
    assert fit.call_count == 1
    assert first.tolist() == second.tolist() == pytest.approx(-negated, abs=1e-3)


@pytest.mark.parametrize("learner", NETWORKS)
def test_an_untrained_network_already_fits_a_table_with_a_condition_and_two_targets(learner, tmp_path):
    rows = [[*row, 100 - 20 * row[2], 280 + index % 7] for index, row in enumerate(ROWS)]
    path = write_csv(tmp_path / "table.csv", rows, [*HEADER, "negated", "T"])
    shards = make_shards(path, target=("energy", "negated"), extra=("T",))
    for pretrained, is_fitted in ((NAME, True), ("", False)):
        target, output = compute_initial_outputs(build_config(learner, pretrained=pretrained), shards)
        assert (((output - target).std(0) < 0.9 * target.std(0)) == is_fitted).all()


@given(st.floats(-50, 50), st.floats(-50, 50))
def test_a_rescaled_source_output_is_fitted_exactly(factor, offset):
    generator = torch.Generator().manual_seed(0)
    hidden, source_weights = (
        torch.randn(shape, generator=generator, dtype=torch.float64) for shape in ((20, 30), (30,))
    )
    fitted_weights, bias = fit_output_weights(hidden, source_weights, factor * hidden @ source_weights + offset)
    assert torch.allclose(fitted_weights, factor * source_weights, atol=1e-6)
    assert float(bias) == pytest.approx(offset, abs=1e-6)


def test_solvation_features_do_not_depend_on_the_other_rows_and_mix_linearly(shards):
    pairs = Pairs.from_shards(shards)
    solvation = SolvationFeatures(weights.read_weights(NAME, "descriptors"), pairs.spec)
    features = solvation.compute_features(pairs)
    rows = np.flatnonzero(pairs.first == pairs.first[-1])[:2]
    assert np.array_equal(solvation.compute_features(pairs.select_rows(rows)), features[rows])
    mixture = Mixtures(pairs.second[rows][None], np.array([[0.25, 0.75]]))
    mixed = solvation.compute_features(replace(pairs.select_rows(rows[:1]), mixture=mixture))
    assert mixed[0] == pytest.approx([0.25, 0.75] @ features[rows], abs=0.002)


def test_saved_boosting_needs_no_weights_directory(shards, tmp_path):
    directory = shutil.copytree(weights.get_weights_directory(NAME), tmp_path / "weights")
    config, val = BoostingConfig(trees=20, pretrained=str(directory)), Pairs.from_shards(shards).select_split("val")
    trainer = get_family("boosting").create_trainer(config, shards, "cpu", seed=0)
    result = trainer.train_until_validation()
    shutil.rmtree(directory)
    output = load_learner(config, val.spec, trainer.serialize_weights()).predict_outputs(val)
    assert np.abs(output - val.target).mean() == pytest.approx(result.val["mae"])


def test_built_weights_omit_the_excluded_skeletons_and_can_be_used(tmp_path, shards):
    pairs = build.select_training_rows(make_pairs(write_csv(tmp_path / "table.csv")), ["C[C@@H](N)C(=O)O", "OC"])
    train = pairs.select_split("train")
    assert len(train) == (len(ROWS) // len(SOLVENTS) - 2) * (len(SOLVENTS) - 1)
    settings = {"descriptors": build.SETTINGS["descriptors"] | {"epochs": 1}}
    build.build_weights(tmp_path / "weights", pairs, settings)
    hashes = safetensors.numpy.load_file(tmp_path / "weights" / weights.MOLECULES_FILE)["hashes"]
    is_seen = dict(zip(pairs.names, np.isin(pairs.graphs.compute_hashes(), hashes), strict=True))
    assert {name for name in is_seen if not is_seen[name]} == {"C[C@H](N)C(=O)O", "CO"}
    target, output = compute_initial_outputs(build_config("descriptors", pretrained=str(tmp_path / "weights")), shards)
    assert (output - target).std() < target.std()
