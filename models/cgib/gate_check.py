"""Whether a gate finds the atoms that matter better than untrained gates do. Predictions skip it, so no score tells."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from graphtune.datasets.graphs.packed import FloatArray
from graphtune.models.cgib.batches import PaddingLayout
from graphtune.models.cgib.bottleneck import Gate
from graphtune.models.cgib.network import Cgib, UngatedPass
from graphtune.models.evaluation.metrics import compute_row_errors
from graphtune.models.pairs.learners.contract import MIN_GATE_RANGE

MAX_SAMPLE_ROWS = 256  # held-out rows
UNTRAINED_GATE_COUNT = 99  # another untrained gate beats them all once in 100 times
MASKED_FRACTION = 0.25
MIN_KEEP_PROBABILITY = 0.02

HeldOutPasses = Sequence[tuple[FloatArray, UngatedPass]]  # each pass with its targets


def check_gate(network: Cgib, passes: HeldOutPasses, side: int) -> dict[str, float]:
    """Return `kept`, the gate's mean score, `gate_spread`, its mean range within a molecule, and `harm`.

    `harm` is 0 for a dead gate. Otherwise masking its top atoms hurts more than masking those of any of `untrained`
    gates, and `harm` is the fraction of that error which the best of them does not cause.
    """
    branch, scores, ranges = network.get_branch(side), [], []
    for _, ungated in passes:
        atoms = ungated.sides[side].atoms
        scores.append(branch.gate(atoms).sigmoid())
        ranges += [
            molecule.max() - molecule.min() for molecule in scores[-1].split(atoms.layout.atom_count.long().tolist())
        ]
    mean_score, spread = float(torch.cat(scores).mean()), float(torch.stack(ranges).mean())
    result = {"kept": mean_score, "gate_spread": spread, "untrained": UNTRAINED_GATE_COUNT, "harm": 0.0}
    if mean_score < MIN_KEEP_PROBABILITY or spread < MIN_GATE_RANGE:
        return result
    with torch.random.fork_rng():
        error, untrained_error = _compute_masked_error(network, passes, side, branch.gate), 0.0
        for seed in range(1, UNTRAINED_GATE_COUNT + 1):
            torch.manual_seed(seed)
            untrained = Gate(branch.compressed_dim, network.config.dim).to(scores[0]).eval()
            untrained_error = max(untrained_error, _compute_masked_error(network, passes, side, untrained))
            if untrained_error >= error:
                return result
    return result | {"harm": 1 - untrained_error / error}


def _compute_masked_error(network: Cgib, passes: HeldOutPasses, side: int, gate: Gate) -> float:
    """Return the mean squared error when noise replaces the atoms that `gate` ranks highest."""
    torch.manual_seed(0)  # the same noise for every gate
    errors = []
    for target, ungated in passes:
        atoms = ungated.sides[side].atoms
        output, _, _ = network.run_gated_pass(ungated, side, _mask_top_atoms(gate(atoms), atoms.layout))
        errors.append(compute_row_errors(network.spec.task, target, network.to_predictions(output)))
    return float(np.square(np.concatenate(errors)).mean())


def _mask_top_atoms(scores: Tensor, layout: PaddingLayout) -> Tensor:
    """Return [atoms]: 0 for the `MASKED_FRACTION` of each molecule with the highest `scores`, and 1 for the rest."""
    atom_count = layout.atom_count.long()
    molecule = torch.repeat_interleave(atom_count)
    order = scores.argsort(descending=True)
    order = order[molecule[order].argsort(stable=True)]
    rank = order.argsort() - (atom_count.cumsum(0) - atom_count)[molecule]
    return (rank >= (MASKED_FRACTION * layout.atom_count)[molecule]).to(scores.dtype)
