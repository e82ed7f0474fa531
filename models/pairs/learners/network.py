"""What every torch network on pairs shares: the scales of its targets and conditions, its loss, and its training."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from graphtune.datasets.graphs.batches import to_tensor
from graphtune.datasets.graphs.packed import FloatArray, PackedGraphs
from graphtune.datasets.pairs.data import MixtureTerms, Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.models.device import get_inference_device, run_inference
from graphtune.models.evaluation.censoring import impute_bounds
from graphtune.models.loop import Trainer, copy_weights
from graphtune.models.pairs.learners.config import NetworkConfig, PretrainableConfig
from graphtune.models.pairs.learners.negative_sampling import resample_negatives
from graphtune.models.pairs.scoring import compute_validation_scores
from graphtune.models.pretrained.transfer import fit_output_weights, pad_input_columns
from graphtune.models.pretrained.weights import read_weights

CATEGORY_SCALE = 0.3
MAX_OUTPUT_FIT_ROWS = 1000
# Of the Tobit loss, in deviations of the target. At 0.3, networks overshoot the bounds; near 0, it is a hinge.
BOUND_NOISE_SCALE = 0.15

OutputFit = dict[int, tuple[Tensor, Tensor]]  # the weights and the bias of each target that has rows
_output_fit_cache: dict[Hashable, OutputFit] = {}  # the latest fit, which the trials of a stack share


@dataclass(frozen=True)
class MixtureIndex:
    """How the terms of a batch, which are plain pairs, add up to its mixtures."""

    mixture_index: Tensor  # [terms]
    weight: Tensor  # [terms]
    mixture_count: int


@dataclass(frozen=True)
class Targets:
    values: Tensor  # [rows, targets], standardised, and 0 where one is missing
    weights: Tensor | None  # the same shape, and 0 where a target is missing; None stands for a plain mean
    censoring: Tensor | None = None  # the same shape, as in `Pairs`


@dataclass(frozen=True)
class TrainingBatch[Batch]:
    inputs: Batch
    targets: Targets
    step: int  # within the epoch


class MixtureHead(nn.Module):
    """Maps a vector for each term of a mixture to its output. Their weighted sum has no order."""

    def __init__(self, width: int, output_count: int) -> None:
        super().__init__()
        self.ideal = nn.Linear(width, output_count)
        self.excess = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, output_count))

    def forward(self, vectors: Tensor, index: MixtureIndex) -> Tensor:
        total = vectors.new_zeros(index.mixture_count, vectors.shape[1])
        total = total.index_add_(0, index.mixture_index, vectors * index.weight[:, None])
        output: Tensor = self.ideal(total) + self.excess(total)
        return output


class PairNetwork[Inputs, Batch](nn.Module):
    """A `PairLearner`. A subclass gives `prepare_inputs`, `collate_batch`, and a `forward` to [rows, outputs]."""

    file_suffix: ClassVar[str] = ".safetensors"
    inference_batch_size = 4096
    output_layer_name: ClassVar[str]  # of the last linear layer, in a network that can be pre-trained
    target_scale: Tensor  # mean and deviation on the training rows: [2], or [2, targets]
    extra_scale: Tensor  # the same, [2, conditions]

    def __init__(self, config: NetworkConfig, spec: PairSpec) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        zeros = torch.zeros((len(spec.targets),) if spec.targets else (), dtype=torch.float64)
        self.register_buffer("target_scale", torch.stack([zeros, zeros + 1]))
        self.register_buffer("extra_scale", torch.ones(2, spec.condition_count, dtype=torch.float64))

    @classmethod
    def create_trainer(cls, config: Any, pairs: Pairs, metric: str, device: str, seed: int) -> Trainer:
        return Trainer(NetworkLearner(cls(config, pairs.spec), pairs, device), config, metric, seed)

    @classmethod
    def load(cls, config: Any, spec: PairSpec, weights: bytes) -> Self:
        with torch.random.fork_rng(devices=[]):
            network = cls(config, spec)
        network.load_state_dict(safetensors.torch.load(weights))
        return network.to(get_inference_device()).eval()

    @property
    def device(self) -> torch.device:
        return self.target_scale.device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def prepare_inputs(self, graphs: PackedGraphs) -> Inputs:
        """Compute what all batches of `graphs` share."""
        raise NotImplementedError

    def collate_batch(self, inputs: Inputs, pairs: Pairs) -> Batch:
        """Return the argument of `forward` for `pairs`, on the network's device."""
        raise NotImplementedError

    def compute_losses(self, batch: TrainingBatch[Batch], settings: Mapping[str, Any]) -> dict[str, Tensor]:
        """`settings` has the keys of `config.loss_settings`. In a stack, a value may be a tensor."""
        return {"loss": self.compute_supervised_loss(self(batch.inputs), batch.targets)}

    def compute_outputs(self, inputs: Inputs, pairs: Pairs) -> Tensor:
        """Return [rows, outputs], computed in batches of bounded size."""
        batches = np.array_split(np.arange(len(pairs)), math.ceil(len(pairs) / self.inference_batch_size))
        return torch.cat([self(self.collate_batch(inputs, pairs.select_rows(rows))) for rows in batches])

    @run_inference()
    def predict_outputs(self, pairs: Pairs) -> FloatArray:
        return self.predict_from_inputs(self.prepare_inputs(pairs.graphs), pairs)

    def predict_from_inputs(self, inputs: Inputs, pairs: Pairs) -> FloatArray:
        return self.to_predictions(self.compute_outputs(inputs, pairs))

    def to_predictions(self, output: Tensor) -> FloatArray:
        """Convert `output`, whose last dimension is the network's outputs, to the target's units or to logits."""
        mean, deviation = self.target_scale
        values: FloatArray = (self._apply_output_activation(output).double() * deviation + mean).cpu().numpy()
        return values if self.spec.classes or self.spec.targets else values[..., 0]

    def fit_scales(self, train: Pairs) -> None:
        condition_scale, spec = _compute_moments(train.conditions), self.spec
        # A rare category would be standardised to a huge number, so categories share one scale.
        widths = [len(spec.categories.get(name, [name])) for name in spec.extras]
        is_category = np.repeat([name in spec.categories for name in spec.extras], widths)
        condition_scale[1, np.flatnonzero(is_category).tolist()] = CATEGORY_SCALE
        condition_scale[1, sum(widths) :] = CATEGORY_SCALE  # the missing-value indicators
        self.extra_scale.copy_(condition_scale)
        if spec.task == "regression" and not self.config.sigmoid:
            self.target_scale.copy_(_compute_moments(train.target))

    @torch.no_grad()
    def load_pretrained_weights(self, weights: bytes, train: Pairs) -> None:
        """Start from `weights`, with an output layer that is fitted to a sample of `train`."""
        source = safetensors.torch.load(weights)
        source_weights = source.pop(f"{self.output_layer_name}.weight")[0].to(self.device, torch.float64)
        copy_weights(self, pad_input_columns(source, dict(self.named_parameters())))
        if self.spec.components or self.spec.classes:
            return
        arrays = (train.members, train.target, train.extra, train.graphs.descriptors)
        checksums = map(hash, (weights, *(array.tobytes() for array in arrays)))
        key = (self.config.stack_key, repr(self.spec), self.device, self.dtype, *checksums)
        if key not in _output_fit_cache:
            _output_fit_cache.clear()
            _output_fit_cache[key] = self._fit_output_layer(source_weights, train)
        layer = self.get_submodule(self.output_layer_name)
        for index, fitted in _output_fit_cache[key].items():
            layer.get_parameter("weight")[index], layer.get_parameter("bias")[index] = fitted

    def _fit_output_layer(self, source_weights: Tensor, train: Pairs) -> OutputFit:
        sample = train.select_rows(np.random.default_rng(0).permutation(len(train))[:MAX_OUTPUT_FIT_ROWS])
        layer = self.get_submodule(self.output_layer_name)
        self.set_submodule(self.output_layer_name, nn.Identity())
        hidden = self.eval().compute_outputs(self.prepare_inputs(sample.graphs), sample).double()
        self.train().set_submodule(self.output_layer_name, layer)
        targets = self.standardise_values(sample.target, self.target_scale).reshape(len(sample), -1).double()
        return {
            index: fit_output_weights(hidden[rows], source_weights, targets[rows, index])
            for index, (rows, _) in enumerate(sample.iterate_targets())
            if len(rows)
        }

    def standardise_values(self, values: FloatArray, scale: Tensor) -> Tensor:
        """Return the z-scores of `values` under `scale`. A missing value gets 0, the training mean."""
        z_scores = (to_tensor(values, scale.device) - scale[0]) / scale[1]
        return z_scores.masked_fill(z_scores.isnan(), 0).to(self.dtype)

    def collate_mixtures(self, terms: MixtureTerms) -> MixtureIndex:
        index, weight = to_tensor(terms.mixture_index, self.device), to_tensor(terms.weight, self.device)
        return MixtureIndex(index, weight.to(self.dtype), int(terms.mixture_index.max()) + 1)

    def collate_targets(self, pairs: Pairs) -> Targets:
        is_known = ~np.isnan(pairs.target).reshape(len(pairs), -1)
        values = self.standardise_values(pairs.target, self.target_scale).reshape(is_known.shape)
        censoring = None if pairs.censoring is None else to_tensor(pairs.censoring, self.device).reshape(is_known.shape)
        if pairs.weight is None and not self.spec.targets:
            return Targets(values, None, censoring)
        row_weights = 1 if pairs.weight is None else pairs.weight[:, None]
        weights = np.where(is_known, row_weights, 0) / is_known.sum()
        return Targets(values, to_tensor(weights, self.device).to(self.dtype), censoring)

    def compute_supervised_loss(self, output: Tensor, targets: Targets) -> Tensor:
        if self.spec.task == "multiclass":
            losses = nn.functional.cross_entropy(output, targets.values[:, 0].long(), reduction="none")[:, None]
        elif self.spec.task == "binary":
            losses = nn.functional.binary_cross_entropy_with_logits(output, targets.values, reduction="none")
        else:
            losses = self._compute_regression_losses(self._apply_output_activation(output), targets)
        return losses.mean() if targets.weights is None else (losses * targets.weights).sum()

    def _compute_regression_losses(self, output: Tensor, targets: Targets) -> Tensor:
        expected = targets.values
        if targets.censoring is not None:
            expected = impute_bounds(
                expected, output.detach(), targets.censoring, BOUND_NOISE_SCALE, torch.special.erfcx
            )
        if self.config.huber:
            return nn.functional.smooth_l1_loss(output, expected, reduction="none", beta=self.config.huber)
        return (output - expected).square()

    def _apply_output_activation(self, output: Tensor) -> Tensor:
        return output.sigmoid() if self.config.sigmoid and self.spec.task == "regression" else output


class NetworkLearner:
    """A network bound to its data, for the training loop. It is a `StackableLearner`."""

    def __init__(self, network: PairNetwork[Any, Any], pairs: Pairs, device: str) -> None:
        self.train, self.val = pairs.select_split("train"), pairs.select_split("val")
        network.fit_scales(self.train)
        self.network = network.to(device)
        if isinstance(config := network.config, PretrainableConfig) and config.pretrained:
            network.load_pretrained_weights(read_weights(config.pretrained, config.learner), self.train)
        self.epoch_rows = min(pairs.spec.epoch_rows or len(self.train), len(self.train))
        self.steps_per_epoch = math.ceil(self.epoch_rows / network.config.batch_size)

    @cached_property
    def inputs(self) -> Any:
        """Computed on first use, after initial weights or a checkpoint have set the descriptor scaling."""
        return self.network.prepare_inputs(self.train.graphs)

    def iterate_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch[Any]]:
        network, order = self.network, rng.choice(len(self.train), self.epoch_rows, replace=False)
        train = resample_negatives(self.train, network.config.redraw, rng) if network.config.redraw else self.train
        for step, rows in enumerate(np.array_split(order, self.steps_per_epoch)):
            pairs, is_swapped = train.select_rows(rows), rng.random(len(rows)) < 0.5
            if not pairs.spec.ordered:  # either molecule must get to be the first, which CGIB gates
                first, second = np.where(is_swapped, [pairs.second, pairs.first], [pairs.first, pairs.second])
                pairs = replace(pairs, first=first, second=second)
            yield TrainingBatch(network.collate_batch(self.inputs, pairs), network.collate_targets(pairs), step)

    def compute_losses(self, batch: TrainingBatch[Any], settings: Mapping[str, Any] | None = None) -> dict[str, Tensor]:
        return self.network.compute_losses(batch, settings or self.network.config.loss_settings)

    def validate(self) -> dict[str, float]:
        return compute_validation_scores(self.val, self.network.predict_from_inputs(self.inputs, self.val))

    def compute_validation_outputs(self) -> Tensor:
        return self.network.compute_outputs(self.inputs, self.val)

    def score_validation_outputs(self, outputs: Tensor) -> list[dict[str, float]]:
        return [compute_validation_scores(self.val, values) for values in self.network.to_predictions(outputs)]


def _compute_moments(values: FloatArray) -> Tensor:
    """Return the mean and the deviation of the known `values`, with a deviation of 1 for a constant column."""
    known_values = np.ma.masked_invalid(values)
    mean, deviation = (torch.tensor(np.ma.filled(moment, 0)) for moment in (known_values.mean(0), known_values.std(0)))
    return torch.stack([mean, deviation.where(deviation > 1e-9 * mean.abs(), 1)])
