"""Muon (Jordan et al., 2024): momentum, orthogonalised by Newton-Schulz iteration.

torch's own Muon always works in bfloat16, which many CPUs only emulate, and takes one matrix at a time.
Here the iteration runs on Gram matrices, so all matrices with the same shorter dimension are one batch.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.95
ADAM_SCALE = 0.2  # the typical size of Adam's update, so that one learning rate serves both
NEWTON_SCHULZ_STEPS = 3  # each multiplies the Gram matrix's rounding errors by 12, so more can diverge in TF32
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
MIN_SQUARED_NORM = 1e-24


def compute_muon_updates(
    gradients: Sequence[Tensor], states: Sequence[dict[str, Tensor]]
) -> list[tuple[Tensor, float]]:
    """Return for each matrix its update and a factor on it. `states` are updated in place.

    Each of `gradients` is [rows, columns], or for a stack [trials, rows, columns].
    """
    directions_by_width: dict[int, dict[int, Tensor]] = defaultdict(dict)
    for index, (gradient, state) in enumerate(zip(gradients, states, strict=True)):
        if not state:
            state["momentum"] = torch.zeros_like(gradient)
        direction = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
        directions_by_width[min(gradient.shape[-2:])][index] = direction
    updates = {}
    for directions in directions_by_width.values():
        grams = torch.stack([x.mT @ x if _is_tall(x) else x @ x.mT for x in directions.values()])
        preconditioners = compute_preconditioners(grams.flatten(0, -3)).view_as(grams)
        for (index, direction), preconditioner in zip(directions.items(), preconditioners, strict=True):
            update = direction @ preconditioner if _is_tall(direction) else preconditioner @ direction
            updates[index] = update, ADAM_SCALE * max(direction.shape[-2:]) ** 0.5
    return [updates[index] for index in range(len(gradients))]


def compute_preconditioners(grams: Tensor) -> Tensor:
    """Return a symmetric P for each X^T X in `grams`, such that X P is the Newton-Schulz iterate of X / |X|."""
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(1).clamp_min(MIN_SQUARED_NORM)[:, None, None]
    grams = grams / squared_norms
    polynomial = _evaluate_polynomial(grams)
    preconditioners = polynomial * squared_norms.rsqrt()
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        grams = polynomial @ grams @ polynomial
        polynomial = _evaluate_polynomial(grams)
        preconditioners = preconditioners @ polynomial
    return preconditioners


def _evaluate_polynomial(grams: Tensor) -> Tensor:
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    polynomial = grams.baddbmm(grams, grams, beta=cubic, alpha=quintic)
    polynomial.diagonal(dim1=1, dim2=2).add_(linear)
    return polynomial


def _is_tall(matrix: Tensor) -> bool:
    return matrix.shape[-2] >= matrix.shape[-1]
