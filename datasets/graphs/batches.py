"""Index tensors that let a network skip repeated work. They are built from flat arrays alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from graphtune.datasets.graphs.packed import FloatArray, IntArray, PackedGraphs


@dataclass(frozen=True)
class MessagePassingIndex:
    """The indices of one message passing round, from the previous round's environments to this round's."""

    previous_index: Tensor  # [environments]: each one's index in the previous round
    source: Tensor  # [edges]: an environment of the previous round
    target: Tensor  # [edges]: an environment of this round
    edge_type: Tensor  # [edges], ascending
    edge_type_counts: dict[int, int]
    degree: Tensor  # [environments of the previous round]


@dataclass(frozen=True)
class Environments:
    """A batch of graphs, reduced to their distinct atom environments at each depth."""

    labels: Tensor  # [atom types, categorical features]
    values: Tensor  # [atom types, numeric features]
    rounds: list[MessagePassingIndex]
    colours: Tensor  # [environments of the last round, rounds + 1]: hashes, the same in every dataset
    atom_to_environment: IntArray  # [atoms]: each atom's environment in the last round
    graph_offsets: IntArray  # [graphs + 1]: where each graph's atoms begin


class EnvironmentCollator:
    """Builds the `Environments` of any subset of `graphs`."""

    def __init__(
        self, graphs: PackedGraphs, rounds: int, device: torch.device, identity: IntArray | None = None
    ) -> None:
        self.graphs, self.device = graphs, device
        colours = graphs.compute_colours(rounds, identity)
        self._hashes = (colours.T >> np.uint64(1)).astype(np.int64)
        self._colours = [np.unique(colour, return_inverse=True)[1] for colour in colours]

    def collate_environments(self, ids: IntArray) -> Environments:
        nodes, graph_offsets, edges = self.graphs.gather_nodes(ids)
        source, target, edge_type = edges[np.argsort(edges[:, 2].astype(np.int16), kind="stable")].T
        degree = np.bincount(target, minlength=len(nodes))
        representatives, environment_index = _deduplicate_colours(self._colours[0][nodes])
        labels, values = self.graphs.labels[nodes[representatives]], self.graphs.values[nodes[representatives]]
        indices, edge_type_counts = [], []
        for colours in self._colours[1:]:
            previous_representatives, previous_environment_index = representatives, environment_index
            representatives, environment_index = _deduplicate_colours(colours[nodes])
            # One representative atom computes its environment, so only the edges into it matter.
            used_edges = np.flatnonzero(representatives[environment_index[target]] == target)
            edge_type_counts.append(
                {k: count for k, count in enumerate(np.bincount(edge_type[used_edges]).tolist()) if count}
            )
            previous_index, sources, targets = (
                previous_environment_index[representatives],
                previous_environment_index[source[used_edges]],
                environment_index[target[used_edges]],
            )
            indices += [previous_index, sources, targets, edge_type[used_edges], degree[previous_representatives]]
        label_tensor, hashes, *index_tensors = to_tensors(
            [labels, self._hashes[nodes[representatives]], *indices], self.device
        )
        rounds = [
            MessagePassingIndex(previous, sources, targets, types, counts, degrees)
            for counts, (previous, sources, targets, types, degrees) in zip(
                edge_type_counts, batched(index_tensors, 5), strict=True
            )
        ]
        return Environments(
            label_tensor, to_tensor(values, self.device), rounds, hashes, environment_index, graph_offsets
        )


def group_by_size(first: IntArray, second: IntArray, overhead: float) -> list[IntArray]:
    """Partition the indices of pairs with node counts `first` and `second` into groups with little padding.

    A group is split in two wherever that saves more than `overhead` padded atoms.
    """
    groups, pending = [], [np.arange(len(first))]
    while pending:
        group = pending.pop()
        best_cost, parts = _compute_padding_costs(first[group], second[group])[-1] - overhead, []
        for sizes in (first, second) if len(group) > 1 else ():
            order = group[np.argsort(sizes[group], kind="stable")]
            first_sizes, second_sizes = first[order], second[order]
            prefix_costs = _compute_padding_costs(first_sizes, second_sizes)
            suffix_costs = _compute_padding_costs(first_sizes[::-1], second_sizes[::-1])[::-1]
            costs = prefix_costs[:-1] + suffix_costs[1:]
            if costs.min() < best_cost:
                best_cost, parts = costs.min(), np.split(order, [costs.argmin() + 1])
        if parts:
            pending += parts
        else:
            groups.append(group)
    return groups


def split_by_cost(costs: IntArray | FloatArray, max_cost: float) -> list[IntArray]:
    """Split `range(len(costs))` into consecutive index arrays whose `costs` sum to about `max_cost`."""
    return np.split(np.arange(len(costs)), np.flatnonzero(np.diff(costs.cumsum() // max_cost)) + 1)


def to_tensor(array: NDArray[Any], device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=True)


def to_tensors(arrays: Sequence[NDArray[Any]], device: torch.device) -> list[Tensor]:
    """Copy the integer `arrays` to `device` in one transfer."""
    parts = to_tensor(np.concatenate(arrays, axis=None, dtype=np.int64), device).split([a.size for a in arrays])
    return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]


def _compute_padding_costs(first: IntArray, second: IntArray) -> NDArray[np.float64]:
    """Return the cost of padding each prefix of the pairs to one shape. An interaction map cell costs 0.01 atoms."""
    rows, columns = np.maximum.accumulate(first), np.maximum.accumulate(second)
    return np.asarray(np.arange(1, len(first) + 1) * (rows + columns + rows * columns / 100))


def _deduplicate_colours(colours: IntArray) -> tuple[IntArray, IntArray]:
    """Return one representative position per colour, and each position's index among those, without sorting."""
    positions = np.arange(len(colours))
    position_by_colour = np.empty(colours.max() + 1, np.int64)
    position_by_colour[colours] = positions
    representatives = position_by_colour[colours]
    is_representative = representatives == positions
    return np.flatnonzero(is_representative), (np.cumsum(is_representative) - 1)[representatives]
