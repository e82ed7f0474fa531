"""The parts that make `quick` and `best` fast."""

from copy import deepcopy
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphtune
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.cgib.family import CgibFamily
from graphtune.models.config import TrainConfig
from graphtune.models.family import EnsembleMember
from graphtune.models.nn import embedding_sums, linear
from graphtune.models.nn.optimiser import Optimiser
from graphtune.models.pairs.assessment import baselines
from graphtune.models.pairs.assessment.baselines import train_fingerprint_baseline
from graphtune.models.pairs.learners.negative_sampling import resample_negatives
from tests.samples import ROWS, SOLUTES, make_pairs, make_shards, make_trainer, write_csv


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-5), (True, 0.05)])
def test_a_large_product_gives_the_plain_gradients_and_predicts_in_full_precision(bfloat16, tolerance, monkeypatch):
    monkeypatch.setattr(linear, "MIN_MULTIPLICATIONS", 0)
    monkeypatch.setattr(linear, "USE_ONEDNN", True)
    monkeypatch.setattr(linear, "has_bfloat16", lambda device: bfloat16)
    torch.manual_seed(0)
    operands = [torch.randn(shape, requires_grad=True) for shape in ((7, 5), (3, 5), (3,))]
    actual, expected = linear.apply_linear(*operands), torch.nn.functional.linear(*operands)
    assert actual.grad_fn.name() != expected.grad_fn.name()
    gradients = (torch.autograd.grad(out.sin().sum(), operands) for out in (actual, expected))
    torch.testing.assert_close(*gradients, atol=tolerance, rtol=tolerance)
    with torch.no_grad():
        torch.testing.assert_close(linear.apply_linear(*operands), expected)


def run_three_steps(network, optimiser, reference_network, reference, rows):
    for _ in range(3):
        sum(layer(rows[:, : layer.in_features]).sin().sum() for layer in (*network, *reference_network)).backward()
        optimiser.step(0.01)
        reference.step()
        reference.zero_grad()


@pytest.mark.parametrize(("muon", "optimiser_class"), [(False, torch.optim.Adam), (True, torch.optim.AdamW)])
def test_other_weights_move_as_under_torchs_adam(muon, optimiser_class):
    network = torch.nn.ModuleList([torch.nn.Linear(8, 2), torch.nn.Linear(3, 9)])
    reference_network = deepcopy(network)
    reference = optimiser_class(reference_network.parameters(), 0.01, weight_decay=0.5)
    run_three_steps(
        network,
        Optimiser.from_network(network, TrainConfig(weight_decay=0.5, optimiser="muon" if muon else "adam")),
        reference_network,
        reference,
        torch.randn(64, 8),
    )
    torch.testing.assert_close(network.state_dict(), reference_network.state_dict())


@pytest.mark.parametrize("lookup", ["gather", "sum", "weighted sum"])
def test_embedding_lookups_have_the_values_and_gradients_of_plain_indexing(lookup):
    torch.manual_seed(0)
    table = torch.randn(50, 3, dtype=torch.float64, requires_grad=True)
    indices = torch.randint(40, (2 * embedding_sums.MIN_SPARSE_INDEX_COUNT,))
    weights = torch.rand(len(indices), dtype=torch.float64, requires_grad=True)
    if lookup == "gather":
        actual, expected = embedding_sums.gather_rows(table, indices), table[indices]
    elif lookup == "sum":
        actual, expected = embedding_sums.sum_rows(table, indices.view(-1, 4)), table[indices.view(-1, 4)].sum(1)
    else:
        bag_sizes = [5, 0, len(indices) - 5, 0]
        actual = embedding_sums.sum_bags(table, indices, torch.tensor(bag_sizes), weights)
        expected = torch.stack([bag.sum(0) for bag in (table[indices] * weights[:, None]).split(bag_sizes)])
    torch.testing.assert_close(actual, expected)
    losses = (output.add_(1).sin().sum() for output in (actual, expected))
    torch.testing.assert_close(*(torch.autograd.grad(loss, [table, weights], allow_unused=True) for loss in losses))


@pytest.fixture(scope="module")
def positives(tmp_path_factory):
    rows = [[a, b] for i, a in enumerate(SOLUTES) for b in SOLUTES[:i:3]]
    path = write_csv(tmp_path_factory.mktemp("listed") / "t.csv", rows, ["first", "second"])
    return make_pairs(path, ordered=False, default_task="binary").select_split("train")


@given(st.integers(0, 999))
def test_redrawing_changes_only_sampled_negatives_and_never_to_a_positive(positives, seed):
    train, positive = resample_negatives(positives, 1, np.random.default_rng(seed)), positives.target == 1
    before, after = (np.array(list(map(frozenset, zip(p.first, p.second, strict=True)))) for p in (positives, train))
    assert (before == after)[positive].all()
    assert (before != after)[~positive].mean() > 0.4
    assert not set(after[~positive]) & set(before[positive])


def test_measured_negatives_are_never_redrawn(tmp_path):
    train = make_pairs(write_csv(tmp_path / "t.csv", [[a, b, int(y > 0)] for a, b, y in ROWS])).select_split("train")
    assert (resample_negatives(train, 1, np.random.default_rng(0)).first == train.first).all()


def test_an_ensemble_is_its_members_mean_with_wider_intervals_where_they_disagree(tmp_path):
    shards, members = make_shards(write_csv(tmp_path / "t.csv")), []
    for settings in ({"layers": 1}, {"layers": 2, "shared": False, "dim": 6}):
        trainer = make_trainer(shards, **settings)
        trainer.train_until_validation()
        members.append(EnsembleMember(trainer.config, trainer.serialize_weights()))
    details = []
    for name, selected_members in {"one": members[:1], "two": members[1:], "both": members}.items():
        CgibFamily().save_model(selected_members, shards, tmp_path / name)
        details.append(graphtune.load(tmp_path / name).predict_details([row[:2] for row in ROWS]))
    first, second, both = (np.array(columns["prediction"]) for columns in details)
    np.testing.assert_allclose(both, (first + second) / 2, atol=1e-5)
    assert np.corrcoef(details[2]["upper"] - both, np.abs(first - second))[0, 1] > 0.999


@patch.multiple(
    baselines, MAX_STEPS=baselines.MAX_STEPS, MAX_EPOCHS=baselines.MAX_EPOCHS
)  # read before conftest's patch
def test_the_fingerprint_baseline_learns_and_ignores_the_test_targets(tmp_path):
    pairs = make_pairs(write_csv(tmp_path / "t.csv"))
    test = pairs.select_split("test")
    output = train_fingerprint_baseline(pairs, "rmse").predict_outputs(test)
    assert np.std(output - test.target) < 0.6 * np.std(test.target)
    corrupted_pairs = Pairs(**{**vars(pairs), "target": np.where(pairs.split == 2, 99, pairs.target)})
    assert (train_fingerprint_baseline(corrupted_pairs, "rmse").predict_outputs(test) == output).all()


@pytest.mark.parametrize(
    "settings", [{"encoder": "mpnn", "variant": "cgib_cont"}, {"head": "product", "fragments": 64}]
)
def test_a_step_never_reads_from_the_device(tmp_path, settings):
    """A meta tensor holds no values, so whatever would make the host wait for a GPU raises here."""
    learner = make_trainer(make_shards(write_csv(tmp_path / "t.csv")), device="meta", **settings).learner
    learner.compute_losses(next(learner.iterate_batches(np.random.default_rng(0))))["loss"].backward()
    assert all(parameter.grad.is_meta for parameter in learner.network.parameters())
