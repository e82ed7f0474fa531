"""REST's edge-wise message passing. Edges hold the state, and nodes relay it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from graphtune.datasets.graphs.batches import to_tensor
from graphtune.models.rest.config import RestConfig
from graphtune.models.rest.subgraphs import Subgraphs

MIN_VARIANCE = 1e-6


@dataclass(frozen=True)
class SubgraphTensors:
    """`Subgraphs` on a device."""

    query_count: int
    node_count: int
    source: Tensor
    target: Tensor
    relation: Tensor
    query_index: Tensor

    @classmethod
    def from_subgraphs(cls, graph: Subgraphs, device: torch.device) -> Self:
        arrays = graph.source, graph.target, graph.relation, graph.query_index
        return cls(graph.query_count, graph.node_count, *(to_tensor(array, device) for array in arrays))


class RecurrentFunctions(nn.Module):
    """A GRU-like message and an LSTM update. Terms that depend on one node are computed once per node."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.from_edge = nn.Linear(dim, 3 * dim, bias=False)
        self.from_node, self.from_reset = nn.Linear(dim, 2 * dim), nn.Linear(dim, dim, bias=False)
        self.lstm_node, self.lstm_edge = nn.Linear(dim, 4 * dim), nn.Linear(dim, 4 * dim, bias=False)

    def message(self, nodes: Tensor, source: Tensor, edges: Tensor, relations: Tensor) -> Tensor:
        dim, sender = nodes.shape[1], nodes.index_select(0, source)
        gates, content = self.from_edge(relations * edges).split([2 * dim, dim], 1)
        mix, reset = (gates + self.from_node(nodes).index_select(0, source)).sigmoid().chunk(2, 1)
        return sender.lerp((content + self.from_reset(reset * sender)).tanh(), mix)

    def update(self, nodes: Tensor, source: Tensor, edges: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.lstm_node(nodes).index_select(0, source) + self.lstm_edge(edges)
        input_gate, forget_gate, content, output_gate = gates.chunk(4, 1)
        memory = torch.addcmul(forget_gate.sigmoid() * memory, input_gate.sigmoid(), content.tanh())
        return output_gate.sigmoid() * memory.tanh(), memory


class AblationFunctions(nn.Module):
    """The ablations: a sum, a product or a small network in place of each recurrent function."""

    def __init__(self, kind: str, dim: int) -> None:
        super().__init__()
        self.combine = torch.mul if kind == "product" else torch.add
        self.mlps = nn.ModuleList(nn.Sequential(nn.Linear(n * dim, dim), nn.ReLU()) for n in (3, 2) if kind == "mlp")

    def message(self, nodes: Tensor, source: Tensor, edges: Tensor, relations: Tensor) -> Tensor:
        sender = nodes.index_select(0, source)
        if not self.mlps:
            return self.combine(sender, relations) + self.combine(edges, relations)
        message: Tensor = self.mlps[0](torch.cat([sender, edges, relations], 1))
        return message

    def update(self, nodes: Tensor, source: Tensor, edges: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        sender = nodes.index_select(0, source)
        return self.mlps[1](torch.cat([sender, edges], 1)) if self.mlps else self.combine(sender, edges), memory


class RestLayer(nn.Module):
    def __init__(self, config: RestConfig) -> None:
        super().__init__()
        self.functions = (
            RecurrentFunctions(config.dim)
            if config.functions == "rnn"
            else AblationFunctions(config.functions, config.dim)
        )
        self.aggregate = nn.Sequential(nn.Linear(5 * config.dim, config.dim), nn.Dropout(config.dropout))

    def forward(self, nodes: Tensor, messages: Tensor, target: Tensor, degree: Tensor) -> Tensor:
        """Update `nodes` from their states and the mean, maximum, minimum and standard deviation of `messages`."""
        mean, square = (
            torch.zeros_like(nodes).index_add_(0, target, x) / degree for x in (messages, messages.square())
        )
        index = target[:, None].expand_as(messages)
        extremes = (
            torch.zeros_like(nodes).scatter_reduce(0, index, messages, reduction, include_self=False)
            for reduction in ("amax", "amin")
        )
        deviation = (square - mean.square()).clamp_min(MIN_VARIANCE).sqrt()
        out: Tensor = self.aggregate(torch.cat([mean, *extremes, deviation, nodes], 1))
        return out


class Rest(nn.Module):
    def __init__(self, config: RestConfig, relation_count: int) -> None:
        super().__init__()
        self.config, dim = config, config.dim
        self.relation, self.asked = nn.Embedding(2 * relation_count, dim), nn.Embedding(relation_count, dim)
        self.layers = nn.ModuleList(RestLayer(config) for _ in range(config.layers))
        self.scorer = nn.Sequential(nn.Linear(3 * config.layers * dim, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, 1))

    def forward(self, graph: SubgraphTensors) -> Tensor:
        """Return each query's logit, from the states of its edge and its two endpoints at every layer."""
        query_count, source, target = graph.query_count, graph.source, graph.target
        relations = self.relation.weight.index_select(0, graph.relation)
        memory = self.asked(graph.relation[:query_count]).index_select(0, graph.query_index)
        edges = relations
        if self.config.initialisation == "single":
            edges = nn.functional.pad(relations[:query_count], (0, 0, 0, len(relations) - query_count))
        nodes = relations.new_zeros(graph.node_count, self.config.dim)
        degree = nodes.new_zeros(graph.node_count).index_add_(0, target, nodes.new_ones(len(target)))
        degree = degree.clamp_min(1)[:, None]
        query_states = []
        for layer in self.layers:
            assert isinstance(layer, RestLayer)
            nodes = layer(nodes, layer.functions.message(nodes, source, edges, relations), target, degree)
            updated = slice(query_count if layer is self.layers[-1] else None)  # at the end, only the queries' edges
            edges, memory = layer.functions.update(nodes, source[updated], edges[updated], memory[updated])
            query_states += [edges[:query_count], nodes[source[:query_count]], nodes[target[:query_count]]]
        logits: Tensor = self.scorer(torch.cat(query_states, 1))[:, 0]
        return logits
