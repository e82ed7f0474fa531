"""A data graph around each example, then a task graph that joins the examples to their labels."""

import math

import torch
from torch import Tensor, nn

from graphtune.models.nn.sage import Sage
from graphtune.models.prodigy.batches import DataGraphs, WordBags
from graphtune.models.prodigy.config import ProdigyConfig

SELF_EDGE, FALSE_EDGE, TRUE_EDGE, QUERY_EDGE = range(4)  # the task graph's edge types
ATTENTION_DIM = 32


class TaskLayer(nn.Module):
    """H_i = relu(norm(H_i + Wo sum_j a_ij Wv H_j)), where a_ij = softmax_j MLP(Wq H_i, Wk H_j, e_ij)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(dim, ATTENTION_DIM), nn.Linear(dim, ATTENTION_DIM, bias=False)
        self.edge, self.score = nn.Embedding(4, ATTENTION_DIM), nn.Linear(ATTENTION_DIM, 1, bias=False)
        self.value, self.out, self.norm = nn.Linear(dim, dim), nn.Linear(dim, dim), nn.LayerNorm(dim)

    def forward(self, targets: Tensor, sources: Tensor, edge_types: Tensor) -> Tensor:
        """`targets` [episodes, n, dim] attend to themselves and to `sources` [episodes, m, dim].

        `edge_types` broadcasts to [n, m].
        """
        query = self.query(targets)
        self_scores = self.score((query + self.key(targets) + self.edge.weight[SELF_EDGE]).relu())
        source_scores = self.score((query[:, :, None] + self.key(sources)[:, None] + self.edge(edge_types)).relu_())
        weights = torch.cat([self_scores, source_scores[..., 0]], -1).softmax(-1)
        messages = weights[..., :1] * self.value(targets) + weights[..., 1:] @ self.value(sources)
        out: Tensor = self.norm(targets + self.out(messages)).relu()
        return out


class Prodigy(nn.Module):
    def __init__(self, config: ProdigyConfig, on_edges: bool) -> None:
        super().__init__()
        self.config, dim = config, config.dim
        self.words = nn.Parameter(0.1 * torch.randn(config.words, dim))
        self.sage, self.readout = Sage(dim, config.layers), nn.Linear((3 if on_edges else 1) * dim, dim)
        task_layer_count = config.task_layers if config.variant == "prodigy" else 0
        self.task = nn.ModuleList(TaskLayer(dim) for _ in range(task_layer_count))
        self.log_scale = nn.Parameter(torch.tensor(-math.log(0.07)))

    def encode_examples(self, graphs: DataGraphs) -> Tensor:
        """Return [examples, dim], from a node's state, or from an edge's two and the maximum over their neighbours."""
        features = nn.functional.pad(self._embed_words(graphs.node_words), (0, 0, 0, 1))
        edge_embeddings = self._embed_words(graphs.edge_type_words)
        *_, one_hop, roots = self.sage(graphs.trees, features.index_select(0, graphs.node_index), edge_embeddings)
        states = roots.view(graphs.example_count, -1)
        if graphs.example_index is not None:
            index = graphs.example_index[:, None].expand_as(one_hop)
            pooled = one_hop.new_zeros(len(states), one_hop.shape[1]).scatter_reduce(0, index, one_hop, "amax")
            states = torch.cat([states, pooled], 1)
        out: Tensor = self.readout(states)
        return out

    def forward(self, prompts: Tensor, prompt_labels: Tensor, queries: Tensor) -> Tensor:
        """Return [episodes, queries, classes] logits.

        `prompts` is [episodes, prompts, dim], and `prompt_labels` is a boolean one-hot [prompts, classes]. A label's
        node starts as the mean of its prompts. It attends to no query, so queries never affect each other.
        """
        labels = (prompt_labels / prompt_labels.sum(0)).T.to(prompts.dtype) @ prompts
        edge_types = torch.where(prompt_labels, TRUE_EDGE, FALSE_EDGE)
        for layer in self.task:
            next_labels = layer(labels, prompts, edge_types.T)
            queries = layer(queries, labels, edge_types.new_full((1, 1), QUERY_EDGE))
            if layer is not self.task[-1]:
                prompts = layer(prompts, labels, edge_types)
            labels = next_labels
        queries, labels = (nn.functional.normalize(x, dim=-1) for x in (queries, labels))
        return self.log_scale.exp() * queries @ labels.mT

    def _embed_words(self, bags: WordBags) -> Tensor:
        total = nn.functional.embedding_bag(bags.buckets, self.words, bags.offsets, mode="sum")
        return nn.functional.layer_norm(total, total.shape[1:])
