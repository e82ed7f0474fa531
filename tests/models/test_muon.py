"""Muon's updates, against torch's Muon and a singular value decomposition."""

import pytest
import torch

from graphtune.models.config import TrainConfig
from graphtune.models.nn import muon
from graphtune.models.nn.optimiser import Optimiser
from tests.samples import make_shards, make_trainer, write_csv

SHAPES = [(24, 8), (8, 40), (8, 8), (30, 9)]


def test_the_steps_equal_those_of_torchs_muon():
    torch.manual_seed(0)
    actual, expected = ([torch.zeros(shape, requires_grad=True) for shape in SHAPES] for _ in range(2))
    optimiser = Optimiser(actual, range(len(SHAPES)), TrainConfig(weight_decay=0.1, optimiser="muon"))
    reference = torch.optim.Muon(expected, 0.01, weight_decay=0.1, ns_steps=3, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for matrix, reference_matrix in zip(actual, expected, strict=True):
            matrix.grad = torch.randn_like(matrix)
            reference_matrix.grad = matrix.grad.clone()
        optimiser.step(0.01)
        reference.step()
    for matrix, reference_matrix in zip(actual, expected, strict=True):
        assert (matrix - reference_matrix).norm() < 0.08 * matrix.norm()  # torch's Muon computes in bfloat16


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rank", [1, 8])
@pytest.mark.parametrize("scale", [1e-8, 1e4])
def test_an_update_is_the_iteration_on_the_singular_values(shape, rank, scale):
    torch.manual_seed(0)
    gradient = scale * torch.randn(shape[0], rank) @ torch.randn(rank, shape[1])
    left_vectors, singular_values, right_vectors = torch.linalg.svd(gradient.double(), full_matrices=False)
    iterates = singular_values / singular_values.norm()
    for _ in range(3):
        iterates = 3.4445 * iterates - 4.775 * iterates**3 + 2.0315 * iterates**5
    [(update, _)] = muon.compute_muon_updates([gradient], [{}])
    torch.testing.assert_close(update.double(), left_vectors * iterates @ right_vectors, atol=1e-3, rtol=0)


def test_a_zero_gradient_gives_a_zero_update():
    [(update, _)] = muon.compute_muon_updates([torch.zeros(8, 6)], [{}])
    assert update.count_nonzero() == 0


def test_a_trainer_resumes_exactly(tmp_path):
    shards = make_shards(write_csv(tmp_path / "t.csv"))
    uninterrupted, resumed = (make_trainer(shards, optimiser="muon", gate_every=2) for _ in range(2))
    uninterrupted.train_until_validation()
    resumed.restore_checkpoint(uninterrupted.create_checkpoint())
    assert resumed.train_until_validation().val == uninterrupted.train_until_validation().val
    assert resumed.serialize_weights() == uninterrupted.serialize_weights()
