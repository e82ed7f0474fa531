"""Baselines for a pair model. Each is trained on the training rows only."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from graphtune.datasets.graphs.packed import FloatArray
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.pairs.learners.config import FingerprintConfig
from graphtune.models.pairs.learners.contract import PairLearner
from graphtune.models.pairs.learners.towers import FingerprintNetwork
from graphtune.models.pairs.scoring import fit_constant_output, fit_thresholds, subtract_thresholds

MAX_STEPS, MAX_EPOCHS, MAX_BATCH_SIZE = 400, 40, 512


def predict_baselines(
    pairs: Pairs, metric: str, trained_baselines: Mapping[str, PairLearner], with_fingerprint: bool
) -> dict[str, FloatArray]:
    """Return each baseline's outputs for the test rows of `pairs`.

    For a binary task, each baseline gets its own decision threshold from the validation rows, by the same rule as the
    model. It is subtracted from the outputs.
    """
    learners = dict(trained_baselines)
    if with_fingerprint:
        learners["fingerprint"] = train_fingerprint_baseline(pairs, metric)
    train, val = pairs.select_split("train"), pairs.select_split("val")

    def predict_rows(rows: Pairs) -> dict[str, FloatArray]:
        learner_outputs = {name: learner.predict_outputs(rows) for name, learner in learners.items()}
        return predict_trivial_baseline(train, rows) | learner_outputs

    test_outputs = predict_rows(pairs.select_split("test"))
    if pairs.spec.task != "binary":
        return test_outputs
    return {
        name: subtract_thresholds(test_outputs[name], fit_thresholds(val, val_output, metric))
        for name, val_output in predict_rows(val).items()
    }


def predict_trivial_baseline(train: Pairs, test: Pairs) -> dict[str, FloatArray]:
    """Return {name: outputs for `test`}, with outputs shaped like a learner's."""
    spec = train.spec
    if spec.single or spec.targets or spec.task != "binary":
        name, output = "mean" if spec.task == "regression" else "majority", fit_constant_output(train)
        return {"constant" if spec.single else name: np.full((len(test), *output.shape), output)}
    if spec.features.is_molecular:
        # No chemistry: molecules with many known partners are likely to have more.
        positive = train.target == 1
        partners = np.r_[train.first[positive], train.second[positive]]
        degree = np.bincount(partners, minlength=len(train.names)).astype(np.float64)
        name = "degree"
        train_output, test_output = (degree[pairs.first] * degree[pairs.second] for pairs in (train, test))
    else:
        size = np.log(train.graphs.sizes)
        name = "size"
        train_output, test_output = (-np.abs(size[pairs.first] - size[pairs.second]) for pairs in (train, test))
    return {name: test_output - np.quantile(train_output, 1 - train.target.mean())}


def train_fingerprint_baseline(pairs: Pairs, metric: str) -> PairLearner:
    """Train a fingerprint network for about `MAX_STEPS` steps, for a model that has no such learner."""
    rng, train = np.random.default_rng(0), pairs.get_split_indices("train")
    batch_size = min(MAX_BATCH_SIZE, math.ceil(len(train) * MAX_EPOCHS / MAX_STEPS))
    train = rng.permutation(train)[: MAX_STEPS * batch_size]
    epochs = min(MAX_EPOCHS, MAX_STEPS * batch_size // len(train))
    config = FingerprintConfig(
        lr=5e-3, optimiser="muon", schedule="cosine", batch_size=batch_size, epochs=epochs, validate_every=epochs
    )
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        trainer = FingerprintNetwork.create_trainer(
            config, pairs.select_rows(np.r_[train, pairs.get_split_indices("val")]), metric, "cpu", 0
        )
        trainer.train_until_validation()
    return FingerprintNetwork.load(config, pairs.spec, trainer.serialize_weights())
