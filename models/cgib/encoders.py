"""Message-passing encoders that compute each distinct atom environment once.

That is exact because no layer here has dropout or batch statistics.
"""

import torch
from torch import Tensor, nn

from graphtune.datasets.graphs.batches import Environments, MessagePassingIndex
from graphtune.datasets.graphs.featuriser import FeatureSpec
from graphtune.models.nn.embedding_sums import gather_rows
from graphtune.models.nn.layers import AtomEmbedding, GinLayer, MessagePassingLayer
from graphtune.models.nn.linear import Linear, apply_linear


class GcnLayer(MessagePassingLayer):
    """GCN (Kipf & Welling, 2017): sum over j in N(i) and i of W x_j / sqrt(d_i d_j), with self-loops in d."""

    def __init__(self, features: FeatureSpec, dim: int) -> None:
        super().__init__(features)
        self.linear = Linear(dim, dim, bias=False)
        self.bias = nn.Parameter(torch.zeros(dim))
        nn.init.xavier_uniform_(self.linear.weight)

    def forward(self, x: Tensor, index: MessagePassingIndex) -> Tensor:
        scale = (index.degree + 1).to(x.dtype).rsqrt()[:, None]
        x = self.linear(x) * scale
        total = x.index_select(0, index.previous_index).index_add_(0, index.target, x.index_select(0, index.source))
        return torch.addcmul(self.bias, total, scale[index.previous_index])


class GatLayer(MessagePassingLayer):
    """GAT with one head (Velickovic et al., 2018): attention over an atom's neighbours and itself."""

    def __init__(self, features: FeatureSpec, dim: int) -> None:
        super().__init__(features)
        self.linear = Linear(dim, dim, bias=False)
        self.attention = nn.Linear(dim, 2, bias=False)  # as a source, as a target
        self.bias = nn.Parameter(torch.zeros(dim))
        nn.init.xavier_uniform_(self.linear.weight)

    def forward(self, x: Tensor, index: MessagePassingIndex) -> Tensor:
        count = len(index.previous_index)
        source = torch.cat([index.source, index.previous_index])
        target = torch.cat([index.target, torch.arange(count, device=x.device)])
        x = self.linear(x)
        as_source, as_target = self.attention(x).unbind(1)
        logits = as_source.index_select(0, source) + as_target.index_select(0, index.previous_index[target])
        logits = nn.functional.leaky_relu(logits, 0.2)
        largest = logits.new_zeros(count).scatter_reduce(0, target, logits.detach(), "amax", include_self=False)
        weights = (logits - largest[target]).exp()
        weights = weights / weights.new_zeros(count).index_add(0, target, weights)[target]
        return self.bias.expand(count, -1).index_add(0, target, weights[:, None] * x.index_select(0, source))


class MpnnLayer(MessagePassingLayer):
    """The edge network (Gilmer et al., 2017) as in CIGIN: U [relu(W x_i + sum_j x_j A(e_ji)), x_i]."""

    def __init__(self, features: FeatureSpec, dim: int) -> None:
        super().__init__(features)
        width = self.bonds.shape[1]
        self.edge_network = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, dim * dim))
        self.root = nn.Linear(dim, dim)
        self.update = nn.Linear(2 * dim, dim)

    def forward(self, x: Tensor, index: MessagePassingIndex) -> Tensor:
        previous = x.index_select(0, index.previous_index)
        total = self.root(previous)
        if index.edge_type_counts:
            # One matrix per kind of bond, not per bond.
            bonds = torch.stack(
                [self.bonds[kind] for kind in index.edge_type_counts]
            )  # a list as the index is an upload
            matrices = self.edge_network(bonds).unflatten(1, (x.shape[1], -1))
            by_kind = x.index_select(0, index.source).split(list(index.edge_type_counts.values()))
            messages = torch.cat([rows @ matrix for rows, matrix in zip(by_kind, matrices, strict=True)])
            total = total.index_add(0, index.target, messages)
        output: Tensor = self.update(torch.cat([total.relu(), previous], 1))
        return output


class StackedEncoder(nn.Module):
    """Layers with their own weights, all joined by one linear map."""

    def __init__(
        self, layer: type[GinLayer | GcnLayer | GatLayer], features: FeatureSpec, dim: int, depth: int
    ) -> None:
        super().__init__()
        self.embedding = AtomEmbedding(features, dim)
        self.layers = nn.ModuleList(layer(features, dim) for _ in range(depth))
        self.join = nn.Linear(depth * dim, dim)

    def forward(self, atoms: Environments) -> Tensor:
        x = self.embedding(atoms)
        joined = self.join.bias.expand(len(x), -1)
        for layer, weight, index in zip(self.layers, self.join.weight.split(x.shape[1], 1), atoms.rounds, strict=True):
            x = layer(x, index).relu_()
            # Each layer's share of the join is taken on that layer's own, fewer, environments.
            joined = apply_linear(x, weight, gather_rows(joined, index.previous_index))
        return joined


class RecurrentEncoder(nn.Module):
    """One MPNN layer applied at every step, with the input added back at the end."""

    def __init__(self, features: FeatureSpec, dim: int) -> None:
        super().__init__()
        self.embedding = AtomEmbedding(features, dim)
        self.start = nn.Linear(dim, dim)
        self.layer = MpnnLayer(features, dim)

    def forward(self, atoms: Environments) -> Tensor:
        initial: Tensor = self.embedding(atoms)
        x, origin = self.start(initial).relu(), torch.arange(len(initial), device=initial.device)
        for index in atoms.rounds:
            x, origin = self.layer(x, index), origin[index.previous_index]
        return initial.index_select(0, origin).add_(x)


def build_encoder(name: str, features: FeatureSpec, dim: int, depth: int) -> nn.Module:
    if name == "mpnn":
        return RecurrentEncoder(features, dim)
    layers: dict[str, type[GinLayer | GcnLayer | GatLayer]] = {"gin": GinLayer, "gcn": GcnLayer, "gat": GatLayer}
    return StackedEncoder(layers[name], features, dim, depth)
