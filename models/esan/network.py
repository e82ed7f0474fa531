"""DS-GNN and DSS-GNN. Subgraphs share most of their atom environments, and each is computed once."""

import torch
from torch import Tensor, nn

from graphtune.datasets.graphs.batches import MessagePassingIndex
from graphtune.datasets.graphs.featuriser import FeatureSpec
from graphtune.datasets.graphs.packed import PackedGraphs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.models.esan.bags import SubgraphPolicy
from graphtune.models.esan.batches import EsanBatch
from graphtune.models.esan.config import EsanConfig
from graphtune.models.nn.layers import AtomEmbedding, GinLayer, MessagePassingLayer
from graphtune.models.pairs.learners.network import PairNetwork

SUM_SCALE = 0.05  # brings a sum over some tens of nodes to the scale of their mean


class GraphConvLayer(MessagePassingLayer):
    """GraphConv (Morris et al., 2019): W1 x_i + W2 sum_j x_j."""

    def __init__(self, features: FeatureSpec, dim: int) -> None:
        super().__init__(features)
        self.root, self.neighbours = nn.Linear(dim, dim, bias=False), nn.Linear(dim, dim)

    def forward(self, x: Tensor, index: MessagePassingIndex) -> Tensor:
        previous = x.index_select(0, index.previous_index)
        total = torch.zeros_like(previous).index_add_(0, index.target, x.index_select(0, index.source))
        output: Tensor = self.root(previous) + self.neighbours(total)
        return output


class WeightedBatchNorm(nn.BatchNorm1d):
    """Batch normalisation of rows that each stand for `count` nodes."""

    def forward(self, input: Tensor, count: Tensor | None = None) -> Tensor:
        if not self.training:
            return super().forward(input)
        row_weights = input.new_full((len(input),), 1 / len(input)) if count is None else count / count.sum()
        centred = input - (mean := row_weights @ input)
        variance = row_weights @ centred.square()
        for running, batch_value in ((self.running_mean, mean), (self.running_var, variance)):
            assert running is not None
            running.lerp_(batch_value.detach(), self.momentum or 0)
        return torch.addcmul(self.bias, centred, self.weight * (variance + self.eps).rsqrt())


class ConvBlock(nn.Module):
    def __init__(self, config: EsanConfig, features: FeatureSpec) -> None:
        super().__init__()
        self.layer = (GinLayer if config.encoder == "gin" else GraphConvLayer)(features, config.dim)
        self.norm = WeightedBatchNorm(config.dim)

    def forward(self, x: Tensor, index: MessagePassingIndex, count: Tensor | None = None) -> Tensor:
        output: Tensor = self.norm(self.layer(x, index), count)
        return output


class Esan(PairNetwork[PackedGraphs, EsanBatch]):
    config: EsanConfig

    def __init__(self, config: EsanConfig, spec: PairSpec) -> None:
        super().__init__(config, spec)
        dim = config.dim
        self.policy: SubgraphPolicy = "whole" if config.variant == "plain" else config.policy
        self.fraction = 1 if config.variant == "plain" else config.fraction
        features = spec.features.model_copy(update={"label_sizes": (*spec.features.label_sizes, 2)})
        self.embedding = AtomEmbedding(features, dim)
        self.siamese = nn.ModuleList(ConvBlock(config, features) for _ in range(config.layers))  # L1
        self.sharing = nn.ModuleList(ConvBlock(config, features) for _ in self.siamese if config.variant == "dss")  # L2
        self.subgraph = nn.Sequential(nn.Linear(2 * dim, 2 * dim), nn.SiLU())
        self.norm = WeightedBatchNorm(2 * dim)
        self.out = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(2 * dim, spec.output_count))
        self.conditions = nn.Linear(spec.condition_count, 2 * dim) if spec.extras else None

    def forward(self, batch: EsanBatch) -> Tensor:
        """Return [graphs, outputs]: encode every subgraph, pool each, and then pool the bag."""
        states = self._encode_subgraphs(batch)
        total = nn.functional.embedding_bag(batch.node_to_environment, states, batch.subgraph_offsets, mode="sum")
        subgraphs = self.subgraph(torch.cat([total / batch.subgraph_sizes[:, None], SUM_SCALE * total], 1))
        indices = torch.arange(len(subgraphs), device=subgraphs.device)
        pooled = self.norm(nn.functional.embedding_bag(indices, subgraphs, batch.bag_offsets))
        if self.conditions:
            # The activation lets the effect of a condition depend on the molecule.
            pooled = pooled + nn.functional.silu(pooled + self.conditions(batch.conditions))
        output: Tensor = self.out(pooled)
        return output

    def _encode_subgraphs(self, batch: EsanBatch) -> Tensor:
        """x_i += relu(L1(A_i, X_i) + L2(A, mean_j X_j)) at each layer. DS has no L2."""
        x: Tensor = self.embedding(batch.environments)
        counts, nodes, copy_counts = batch.environment_counts, batch.environment_nodes, batch.graph_index.degree
        for depth, index in enumerate(batch.environments.rounds):
            update = self.siamese[depth](x, index, counts[depth + 1])
            if self.sharing:
                total = x.new_zeros(len(copy_counts), x.shape[1]).index_add_(
                    0, nodes[depth], x * counts[depth][:, None]
                )
                shared = self.sharing[depth](total / copy_counts[:, None], batch.graph_index)
                update = update + shared.index_select(0, nodes[depth + 1])
            x = x.index_select(0, index.previous_index) + update.relu()
        return x
