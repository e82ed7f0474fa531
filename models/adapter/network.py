"""Two views of a drug, its molecule and its neighbours in the knowledge graph, and the modules that join them."""

import torch
from torch import Tensor, nn

from graphtune.datasets.pairs.spec import PairSpec
from graphtune.models.adapter.batches import DrugBatch, MoleculeBatch, NeighbourBatch
from graphtune.models.adapter.config import AdapterConfig
from graphtune.models.nn.layers import AtomEmbedding, GinLayer
from graphtune.models.nn.sage import Sage

MESSAGE_PASSING_STEPS = 2  # of message passing in a molecule
FRAGMENT_BUCKET_COUNT = 4096
MOTIF_BUCKET_COUNT = 256
ATTENTION_HEAD_COUNT = 4


class MoleculeGnn(nn.Module):
    """GIN, with a vector for each hashed environment. A virtual node pools the atoms, and sends them no message."""

    def __init__(self, spec: PairSpec, dim: int) -> None:
        super().__init__()
        self.embedding = AtomEmbedding(spec.features, dim // 2)
        self.layers = nn.ModuleList(GinLayer(spec.features, dim // 2) for _ in range(MESSAGE_PASSING_STEPS))
        self.fragments = nn.Parameter(0.05 * torch.randn(FRAGMENT_BUCKET_COUNT, dim))
        self.virtual = nn.Linear(dim // 2, dim)
        self.norm = nn.LayerNorm(dim)

    def forward(self, molecules: MoleculeBatch) -> Tensor:
        environments = molecules.environments
        x = self.embedding(environments)
        for layer, step in zip(self.layers, environments.rounds, strict=True):
            x = layer(x, step).relu()
        buckets = environments.colours % FRAGMENT_BUCKET_COUNT
        fragments = nn.functional.embedding_bag(buckets, self.fragments, mode="sum")
        atoms, offsets = molecules.atom_to_environment, molecules.first_atom
        mean_state = nn.functional.embedding_bag(atoms, x, offsets, mode="mean")
        fragment_sum = nn.functional.embedding_bag(atoms, fragments, offsets, mode="sum")
        out: Tensor = self.norm(self.virtual(mean_state) + fragment_sum)
        return out


class GraphGnn(nn.Module):
    """One GraphSAGE layer. Each training drug has an embedding; all new drugs have embedding 0."""

    def __init__(self, dim: int, drug_count: int, type_count: int) -> None:
        super().__init__()
        self.sage = Sage(dim, 1)
        self.drugs = nn.Parameter(0.1 * torch.randn(1 + drug_count, dim))
        self.kinds = nn.Parameter(0.3 * torch.randn(2 * type_count, dim))

    def forward(self, neighbours: NeighbourBatch) -> Tensor:
        x = self.drugs.index_select(0, neighbours.embedding_index)
        out: Tensor = self.sage(neighbours.trees, x, self.kinds)[-1]
        return out


class TokenLayer(nn.Module):
    """The tokens attend to each other and to the views, then pass a feed-forward network."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.norm, self.query, self.memory = nn.LayerNorm(dim), nn.Linear(dim, dim), nn.Linear(dim, 2 * dim)
        self.out = nn.Linear(dim, dim)
        self.feed = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim))

    def forward(self, tokens: Tensor, views: Tensor) -> Tensor:
        normed = self.norm(tokens)
        parts = self.query(normed), *self.memory(torch.cat([normed, views], 1)).chunk(2, -1)
        query, key, value = (part.unflatten(-1, (ATTENTION_HEAD_COUNT, -1)).transpose(1, 2) for part in parts)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.out(attended.transpose(1, 2).flatten(2))
        out: Tensor = tokens + self.feed(tokens)
        return out


class QueryTokens(nn.Module):
    def __init__(self, config: AdapterConfig) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.1 * torch.randn(config.tokens, config.dim))
        self.layers = nn.ModuleList(TokenLayer(config.dim) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.dim)

    def forward(self, *views: Tensor) -> Tensor:
        """Map `views` of [drugs, dim] to [drugs, tokens, dim]. All drugs start from the same tokens."""
        stacked, tokens = torch.stack(views, 1), self.tokens.expand(len(views[0]), -1, -1)
        for layer in self.layers:
            tokens = layer(tokens, stacked)
        out: Tensor = self.norm(tokens)
        return out


class TypeHead(nn.Module):
    """Computes [edges, types] logits. Terms that depend on one drug are computed once per drug."""

    def __init__(self, width: int, dim: int, type_count: int, dropout: float) -> None:
        super().__init__()
        self.roles = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, 4 * dim))
        self.out = nn.Linear(2 * dim, type_count)

    def forward(self, drugs: Tensor, endpoints: Tensor) -> Tensor:
        """`endpoints` is [2, edges] and indexes the rows of `drugs`."""
        as_first, as_second = self.roles(drugs).chunk(2, 1)
        first, second = as_first.index_select(0, endpoints[0]), as_second.index_select(0, endpoints[1])
        out: Tensor = self.out(torch.addcmul(first + second, first, second).relu_())
        return out


class Adapter(nn.Module):
    def __init__(self, config: AdapterConfig, spec: PairSpec, drug_count: int) -> None:
        super().__init__()
        self.config = config
        dim, type_count = config.dim, len(spec.classes)
        self.molecule = MoleculeGnn(spec, dim)
        self.graph = GraphGnn(dim, drug_count, type_count)
        self.join = QueryTokens(config) if config.variant == "adapter" else None
        vector_count = {"adapter": 2 + config.tokens, "concat": 2}.get(config.variant, 1)
        self.head = TypeHead(vector_count * dim, dim, type_count, config.dropout)
        self.graph_head = TypeHead(dim, dim // 2, type_count, 0)
        self.motifs = nn.Linear(dim, MOTIF_BUCKET_COUNT)

    def encode_views(self, drugs: DrugBatch) -> list[Tensor]:
        """Return [drugs, dim] for each view that `drugs` has, the molecule's before the graph's."""
        views = []
        if drugs.molecules is not None:
            views.append(self.molecule(drugs.molecules))
        if drugs.neighbours is not None:
            views.append(self.graph(drugs.neighbours))
        return views

    def forward(self, views: list[Tensor]) -> Tensor:
        """Return [drugs, width] for `head`. It includes `views`, since the tokens alone lose too much of them."""
        if self.join is None:
            return torch.cat(views, 1)
        return torch.cat([*views, self.join(*views).flatten(1)], 1)
