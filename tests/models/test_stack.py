"""Each trial of a stack has the losses and the weights of that trial trained alone."""

import math

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from graphtune.models.family import get_family
from graphtune.models.stack import TrainerGroup, TrainerStack
from tests.samples import MIXTURE_HEADER, ROWS, make_mixture_rows, make_shards, make_typed_pairs, write_csv

CGIB_TRIALS = [
    {"variant": "cgib_cont", "lr": 1e-2, "beta": 0.1, "tau": 0.2},
    {"variant": "cgib", "lr": 1e-3, "beta": 1e-3},
    {"variant": "cgib_cont", "lr": 5e-3, "beta": 1e-2, "tau": 1.0},
]
TOWER_TRIALS = [{"lr": 1e-2}, {"lr": 1e-3}, {"lr": 5e-3}]
COMMON = {"epochs": 3, "batch_size": 64}
SMALL_CGIB = {"dim": 6, "layers": 2, "head_dim": 8}
MUON = {"optimiser": "muon", "schedule": "cosine", "weight_decay": 0.1, "clip": 0.5}
PRODUCT = SMALL_CGIB | MUON | {"head": "product", "fragments": 32, "descriptors": True, "dropout": 0.1, "gate_every": 2}
CASES = {
    "quick ddi": ("cgib", "binary", PRODUCT | {"normalise": True}),
    "quick solvation": ("cgib", "ordered", PRODUCT | {"shared": False, "symmetric": True, "huber": 0.05}),
    "paper ddi": ("cgib", "binary", SMALL_CGIB | {"head": "linear", "weight_decay": 0.01}),
    "paper solvation": ("cgib", "ordered", SMALL_CGIB | {"encoder": "mpnn", "shared": False}),
    "gcn": ("cgib", "ordered", SMALL_CGIB | {"encoder": "gcn", "sigmoid": True, "authors": True}),
    "gat on classes": ("cgib", "classes", SMALL_CGIB | {"encoder": "gat"}),
    "mixtures": ("cgib", "mixtures", PRODUCT),
    "bounds": ("descriptors", "bounds", MUON | {"width": 8, "huber": 0.1}),
    "descriptors": ("descriptors", "binary", MUON | {"width": 8, "input_dropout": 0.1}),
    "fingerprint": ("fingerprint", "mixtures", MUON | {"width": 8, "buckets": 32, "input_dropout": 0.1}),
}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stack")
    labels = [[first, second, int(energy > 0)] for first, second, energy in ROWS]
    bounds = [[first, second, energy if energy < 0.5 else ">0.5"] for first, second, energy in ROWS]
    mixture_path = write_csv(directory / "mixtures.csv", make_mixture_rows()[::3], MIXTURE_HEADER)
    components = (("smiles_1", "x1"), ("smiles_2", "x2"))
    return {
        "ordered": make_shards(write_csv(directory / "energies.csv")),
        "bounds": make_shards(write_csv(directory / "bounds.csv", bounds)),
        "binary": make_shards(write_csv(directory / "labels.csv", labels), ordered=False),
        "classes": make_shards(write_csv(directory / "types.csv", make_typed_pairs()[::5], ["first", "second", "y"])),
        "mixtures": make_shards(mixture_path, component=components, extra=("T",), target="value", ordered=False),
    }


@pytest.fixture(autouse=True)
def forbid_per_trial_loops():
    """Without this, `vmap` silently runs an operation that it cannot batch once per trial."""
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


def create_trainers(datasets, case, trials=None, seeds=None):
    family_name, dataset_name, settings = CASES[case]
    family, trainers = get_family(family_name), {}
    for number, params in enumerate(trials or (CGIB_TRIALS if family_name == "cgib" else TOWER_TRIALS)):
        config = family.config_class(**COMMON | settings | params)
        trainers[number] = family.create_trainer(config, datasets[dataset_name], "cpu", seeds[number] if seeds else 0)
        trainers[number].network.double()
    return trainers


def assert_same_training(result, trainer, expected_result, expected_trainer):
    assert result.train == pytest.approx(expected_result.train, rel=1e-7, abs=1e-9)
    assert result.val == pytest.approx(expected_result.val, rel=1e-7, abs=1e-9)
    assert (result.epoch, result.lr, result.end) == (expected_result.epoch, expected_result.lr, expected_result.end)
    actual, expected = (safetensors.torch.load(one.create_checkpoint()) for one in (trainer, expected_trainer))
    del actual["progress/json"], expected["progress/json"]
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("case", CASES)
def test_each_trial_equals_that_trial_alone_while_others_are_pruned(datasets, case):
    stacked, alone = create_trainers(datasets, case), create_trainers(datasets, case)
    group = TrainerGroup(stacked)
    for pruned_number in (0, 1, 2):
        for number, result in group.train_until_validation().items():
            assert_same_training(result, stacked[number], alone[number].train_until_validation(), alone[number])
        del stacked[pruned_number]


@pytest.mark.parametrize("case", ["quick solvation", "paper ddi"])
def test_a_diverged_trial_does_not_affect_the_others(datasets, case):
    stacked, alone = create_trainers(datasets, case), create_trainers(datasets, case)
    next(stacked[0].network.parameters()).data.fill_(math.nan)
    results = TrainerGroup(stacked).train_until_validation()
    assert results.pop(0).end == "diverged"
    for number, result in results.items():
        assert_same_training(result, stacked[number], alone[number].train_until_validation(), alone[number])


def test_trials_resume_from_checkpoints_of_different_epochs(datasets):
    first, resumed, alone = (create_trainers(datasets, "quick ddi") for _ in range(3))
    TrainerGroup(first).train_until_validation()
    for number in (0, 1):
        resumed[number].restore_checkpoint(first[number].create_checkpoint())
    group = TrainerGroup(resumed)
    assert list(group.train_until_validation()) == [2]
    for number, result in group.train_until_validation().items():
        alone[number].train_until_validation()
        assert_same_training(result, resumed[number], alone[number].train_until_validation(), alone[number])


def test_members_keep_their_own_initial_weights_and_share_the_batches_of_the_lowest_seed(datasets):
    stacked, alone = (create_trainers(datasets, "descriptors", [{}, {}], seeds=[5, 4]) for _ in range(2))
    alone[0].seed = 4
    results = TrainerGroup(stacked).train_until_validation()
    assert results[0].train != results[1].train
    for number, result in results.items():
        assert_same_training(result, stacked[number], alone[number].train_until_validation(), alone[number])


class OperationCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **kwargs or {})


def test_the_number_of_operations_in_a_step_does_not_grow_with_the_stack(datasets):
    counts = []
    for copies in (1, 4):
        stack = TrainerStack(list(create_trainers(datasets, "quick solvation", CGIB_TRIALS * copies).values()))
        batch = next(stack.learner.iterate_batches(np.random.default_rng(0)))
        with OperationCounter() as counter:
            stack.train_batch(batch, 0.5)
        counts.append(counter.count)
    assert counts[1] < 1.05 * counts[0]
