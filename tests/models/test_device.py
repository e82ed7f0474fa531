"""Every family trains, resumes, saves and predicts on a simulated second device."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

import graphtune
from graphtune.models.family import EnsembleMember
from graphtune.models.stack import TrainerStack
from tests.models.simulated_device import DEVICE_NAME, SimulatedDevice
from tests.models.test_contract import CASES as CONTRACT_CASES
from tests.models.test_contract import prepare_case
from tests.tuner.processes import PROJECT_ROOT

CASES = {name: replace(case, settings=case.settings | {"batch_size": 64}) for name, case in CONTRACT_CASES.items()}
del CASES["boosting"]
CASES["cgib mpnn"] = replace(CASES["cgib"], settings=CASES["cgib"].settings | {"encoder": "mpnn"})
INFERENCE_DEVICE_MODULES = ("pairs.learners.network", "prediction.networks")
STACK_PARAMS = {
    "cgib": [{"variant": "cgib", "beta": 0.1}, {"variant": "cgib_cont", "lr": 5e-3, "tau": 0.5}],
    "descriptors": [{"lr": 1e-2}, {"lr": 5e-3}],
}


def count_step_transfers(device, trainer):
    """Train one epoch, and return the mean `uploads` and `waits` of a step."""
    device.counts.clear()
    for batch in trainer.learner.iterate_batches(np.random.default_rng(0)):
        trainer.train_batch(batch, 0.5)
    return {kind: device.counts[kind] / trainer.learner.steps_per_epoch for kind in ("uploads", "waits")}


def train_on_device(device, name, directory):
    family, config, shards, options = prepare_case(name.split()[0], CASES[name], directory)
    trainer, resumed = (family.create_trainer(config, shards.drop_test_rows(), DEVICE_NAME, 0) for _ in range(2))
    trainer.train_until_validation()
    resumed.restore_checkpoint(trainer.create_checkpoint())
    transfers = count_step_transfers(device, resumed)
    family.save_model([EnsembleMember(config, resumed.serialize_weights())], shards, directory / "model")
    device.counts.clear()
    predictions = predict_examples(name, directory, options)
    return transfers | {"predictions": predictions, "prediction_waits": device.counts["waits"], "options": options}


def predict_examples(name, directory, options):
    examples = [row if len(row) > 1 else row[0] for row in CASES[name].queries[:-1]]
    return graphtune.load(directory, trust_code=True).predict(examples, **options).tolist()


def train_stack(name, directory, device_name):
    """Train an epoch, and another from the checkpoints. Return the stack, and each trial's validation RMSE alone."""
    family, config, shards, _ = prepare_case(name, CASES[name], directory)
    configs = [config.model_copy(update=params) for params in STACK_PARAMS[name]]
    trainers, resumed = ([family.create_trainer(item, shards, device_name, 0) for item in configs] for _ in range(2))
    TrainerStack(trainers).train_until_validation()
    for trainer, resumed_trainer in zip(trainers, resumed, strict=True):
        resumed_trainer.restore_checkpoint(trainer.create_checkpoint())
    stack = TrainerStack(resumed)
    stack.train_until_validation()
    with torch.no_grad():
        return stack, [trainer.learner.validate()["rmse"] for trainer in resumed]


def train_stack_on_device(device, name, directory):
    stack, scores = train_stack(name, directory, DEVICE_NAME)
    stack.learner.network.train()
    return count_step_transfers(device, stack) | {"scores": scores}


def main(directory):
    for module in INFERENCE_DEVICE_MODULES:
        patch(f"graphtune.models.{module}.get_inference_device", lambda: DEVICE_NAME).start()
    with SimulatedDevice() as device:
        remote = torch.ones(2, device=DEVICE_NAME)
        with pytest.raises(RuntimeError, match="two devices"):
            remote + torch.ones(2)
        assert (remote[[0, 1]].sum().item(), device.counts) == (2, {"uploads": 1, "waits": 2})
        for name in sys.argv[2:] or [*CASES, *(f"{name} stack" for name in STACK_PARAMS)]:
            (directory / name).mkdir()
            train = train_on_device if name in CASES else train_stack_on_device
            result = train(device, name.removesuffix(" stack"), directory / name)
            (directory / f"{name}.json").write_text(json.dumps(result, default=str))


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("device")
    subprocess.run([sys.executable, "-m", __name__, directory], cwd=PROJECT_ROOT, check=True)
    return directory


@pytest.mark.parametrize("name", CASES)
def test_a_model_from_another_device_predicts_the_same_on_the_cpu(result_directory, name):
    result = json.loads((result_directory / f"{name}.json").read_text())
    assert result["prediction_waits"], "the prediction did not use the device"
    expected = predict_examples(name, result_directory / name, result["options"])
    assert result["predictions"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", STACK_PARAMS)
def test_a_stack_on_another_device_reaches_the_scores_of_the_cpu(result_directory, tmp_path, name):
    result = json.loads((result_directory / f"{name} stack.json").read_text())
    _, expected = train_stack(name, tmp_path, "cpu")
    assert result["scores"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["cgib", "cgib mpnn", "descriptors", "fingerprint", "cgib stack", "descriptors stack"])
def test_a_training_step_makes_few_uploads_and_never_waits(result_directory, name):
    result = json.loads((result_directory / f"{name}.json").read_text())
    assert 0 < result["uploads"] <= 10
    assert result["waits"] == 0


if __name__ == "__main__":
    main(Path(sys.argv[1]))
