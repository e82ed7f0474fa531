"""Adam, or Muon for the hidden matrices with AdamW for all else, for one trial or a stack of them.

torch's optimiser classes import its compiler, which delays every worker by as long as torch itself does.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim.adam import adam

from graphtune.models.config import TrainConfig
from graphtune.models.nn.muon import compute_muon_updates

BETAS, EPSILON = (0.9, 0.999), 1e-8  # Adam's
MIN_MATRIX_DIM = 5  # a thinner matrix is an input or an output layer
CLIP_EPSILON = 1e-6


class Optimiser:
    """In a stack, each of `parameters` has a leading dimension for the trial, and `lr` is a tensor [trials]."""

    def __init__(self, parameters: Sequence[Tensor], muon_indices: Collection[int], config: TrainConfig) -> None:
        self.parameters, self.muon_indices, self.config = parameters, muon_indices, config
        self.state: dict[int, dict[str, Tensor]] = {}  # by a parameter's index, from its first gradient on

    @classmethod
    def from_network(cls, network: nn.Module, config: TrainConfig) -> Self:
        parameters = list(network.parameters())
        linear_weights = [layer.weight for layer in network.modules() if isinstance(layer, nn.Linear)]
        hidden_ids = {id(one) for one in linear_weights if not is_lazy(one) and min(one.shape) >= MIN_MATRIX_DIM}
        muon_indices = {index for index, parameter in enumerate(parameters) if id(parameter) in hidden_ids}
        return cls(parameters, muon_indices if config.optimiser == "muon" else set(), config)

    @torch.no_grad()
    def step(self, lr: float | Tensor) -> None:
        """Update the parameters that have a gradient, and clear it."""
        gradients = {index: one.grad for index, one in enumerate(self.parameters) if one.grad is not None}
        if self.config.clip:
            self._clip_gradients(list(gradients.values()), is_stack=isinstance(lr, Tensor))
        self._apply_muon({index: one for index, one in gradients.items() if index in self.muon_indices}, lr)
        self._apply_adam({index: one for index, one in gradients.items() if index not in self.muon_indices}, lr)
        for parameter in self.parameters:
            parameter.grad = None

    def restore_state(self, state: Mapping[int, Mapping[str, Tensor]]) -> None:
        self.state = {
            index: {name: tensor.to(self.parameters[index].device, copy=True) for name, tensor in tensors.items()}
            for index, tensors in state.items()
        }

    def _clip_gradients(self, gradients: list[Tensor], is_stack: bool) -> None:
        if not is_stack:
            nn.utils.clip_grad_norm_(self.parameters, self.config.clip, foreach=True)
            return
        norms = torch.stack([torch.linalg.vector_norm(one, dim=tuple(range(1, one.dim()))) for one in gradients])
        factor = (self.config.clip / (torch.linalg.vector_norm(norms, dim=0) + CLIP_EPSILON)).clamp(max=1)
        torch._foreach_mul_(gradients, _broadcast_per_trial(factor, gradients))

    def _apply_muon(self, gradients: Mapping[int, Tensor], lr: float | Tensor) -> None:
        updates = compute_muon_updates(list(gradients.values()), [self.state.setdefault(i, {}) for i in gradients])
        rate = lr.view(-1, 1, 1) if isinstance(lr, Tensor) else lr
        decay = 1 - rate * self.config.weight_decay
        for index, (update, scale) in zip(gradients, updates, strict=True):
            parameter = self.parameters[index].mul_(decay) if self.config.weight_decay else self.parameters[index]
            if isinstance(rate, Tensor):
                parameter.addcmul_(update, rate, value=-scale)
            else:
                parameter.add_(update, alpha=-rate * scale)

    def _apply_adam(self, gradients: Mapping[int, Tensor], lr: float | Tensor) -> None:
        for index in gradients.keys() - self.state.keys():
            zeros = torch.zeros_like(self.parameters[index])
            step = zeros.new_zeros((), dtype=torch.float32)
            self.state[index] = {"exp_avg": zeros, "exp_avg_sq": zeros.clone(), "step": step}
        states, parameters = [self.state[index] for index in gradients], [self.parameters[i] for i in gradients]
        # The fused kernel takes one learning rate. So a stack steps copies at a rate of 1, and interpolates.
        stepped = list(torch._foreach_mul(parameters, 1)) if isinstance(lr, Tensor) else parameters
        adam(
            params=stepped,
            grads=list(gradients.values()),
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            decoupled_weight_decay=self.config.optimiser == "muon",
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=1 if isinstance(lr, Tensor) else lr,
            weight_decay=self.config.weight_decay,
            eps=EPSILON,
            maximize=False,
        )
        if isinstance(lr, Tensor):
            torch._foreach_lerp_(parameters, stepped, _broadcast_per_trial(lr, parameters))


def _broadcast_per_trial(values: Tensor, stacked: Sequence[Tensor]) -> list[Tensor]:
    """Return a view of `values`, which is [trials], that broadcasts against each of `stacked`."""
    views = {rank: values.view(-1, *[1] * (rank - 1)) for rank in {tensor.dim() for tensor in stacked}}
    return [views[tensor.dim()] for tensor in stacked]
