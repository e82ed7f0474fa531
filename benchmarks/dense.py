"""The batch-dense baseline, which reproduces the computation of the CGIB authors' program.

It collates a PyG `Data` object per molecule per pair, encodes both sides with PyG's layers twice a
step, and builds one interaction matrix over all atoms of the batch, masked to the pairs.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from graphtune.datasets.pairs.data import Pairs
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.nn.layers import MessagePassingLayer
from graphtune.models.nn.pyg import import_torch_geometric

import_torch_geometric()

from torch_geometric.data import Batch, Data  # noqa: E402
from torch_geometric.nn import GCNConv, GINEConv, NNConv, Set2Set  # noqa: E402
from torch_geometric.utils import scatter  # noqa: E402


class Encoder(nn.Module):
    def __init__(self, config: CgibConfig, atom_features: int, bond_features: int) -> None:
        super().__init__()
        dim, self.encoder_name, self.depth = config.dim, config.encoder, config.layers
        self.embed = nn.Linear(atom_features, dim)
        if self.encoder_name == "mpnn":
            edges = nn.Sequential(nn.Linear(bond_features, 10), nn.ReLU(), nn.Linear(10, dim * dim))
            self.conv, self.update = NNConv(dim, dim, edges), nn.Linear(2 * dim, dim)
            return
        self.join = nn.Linear(self.depth * dim, dim)
        self.convs = nn.ModuleList(
            GCNConv(dim, dim)
            if self.encoder_name == "gcn"
            else GINEConv(
                nn.Sequential(nn.Linear(dim, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim)), edge_dim=bond_features
            )
            for _ in range(self.depth)
        )

    def forward(self, graphs: Batch) -> Tensor:
        x = initial = self.embed(graphs.x)
        if self.encoder_name == "mpnn":
            for _ in range(self.depth):
                x = self.update(torch.cat([self.conv(x, graphs.edge_index, graphs.edge_attr).relu(), x], 1))
            return functional.normalize(x + initial)
        layers = []
        for conv in self.convs:
            x = conv(x, graphs.edge_index, *([] if self.encoder_name == "gcn" else [graphs.edge_attr])).relu()
            layers.append(x)
        return functional.normalize(self.join(torch.cat(layers, 1)))


class DenseCgib(nn.Module):
    def __init__(self, config: CgibConfig, pairs: Pairs) -> None:
        super().__init__()
        self.config, self.pairs, self.graphs, dim = config, pairs, _build_data_objects(pairs), config.dim
        widths = self.graphs[0].x.shape[1], self.graphs[0].edge_attr.shape[1]
        self.encoders = nn.ModuleList(Encoder(config, *widths) for _ in range(1 if config.shared else 2))
        self.readouts = nn.ModuleList(Set2Set(2 * dim, 2) for _ in self.encoders)
        self.gate = nn.Sequential(nn.Linear(2 * dim, dim), nn.BatchNorm1d(dim), nn.ReLU(), nn.Linear(dim, 1))
        self.partner = nn.Linear(4 * dim, 4 * dim)
        self.head = (
            nn.Linear(8 * dim, 1)
            if config.head == "linear"
            else nn.Sequential(nn.Linear(8 * dim, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1))
        )

    def collate_rows(self, rows: np.ndarray) -> tuple[Batch, Batch]:
        device = self.partner.weight.device
        sides = self.pairs.first, self.pairs.second
        first, second = (Batch.from_data_list([self.graphs[i] for i in ids[rows]]).to(device) for ids in sides)
        return first, second

    def compute_interaction(self, first: Batch, second: Batch) -> tuple[Tensor, Tensor]:
        e1, e2 = self.encoders[0](first), self.encoders[-1](second)
        interaction = (e1 @ e2.T) * (first.batch[:, None] == second.batch[None, :]).float()
        return torch.cat([e1, interaction @ e2], 1), torch.cat([e2, interaction.T @ e1], 1)

    def forward(self, first: Batch, second: Batch) -> Tensor:
        h1, h2 = self.compute_interaction(first, second)
        return self.head(torch.cat([self.readouts[0](h1, first.batch), self.readouts[-1](h2, second.batch)], 1))[:, 0]

    def compute_loss(self, rows: np.ndarray) -> Tensor:
        first, second = self.collate_rows(rows)
        target = torch.tensor(self.pairs.target[rows], dtype=torch.float32, device=first.x.device)
        error = functional.binary_cross_entropy_with_logits if self.pairs.spec.task == "binary" else functional.mse_loss
        supervised = error(self(first, second), target)
        h1, h2 = self.compute_interaction(first, second)
        index, logits = first.batch, self.gate(h1)
        keep_probability = (logits + torch.rand_like(logits).logit(1e-4)).sigmoid()
        mean = scatter(h1.detach(), index, reduce="mean")[index]
        deviation = scatter((h1.detach() - mean).square(), index, reduce="mean").sqrt()[index]
        core = self.readouts[0](
            keep_probability * h1 + (1 - keep_probability) * (mean + torch.randn_like(h1) * deviation), index
        )
        partner_summary = self.readouts[-1](h2, second.batch)
        count, noise = index.bincount()[:, None], scatter((1 - keep_probability).square(), index).clamp_min(1e-6)
        shift = scatter(keep_probability * (h1 - mean) / deviation.clamp_min(1e-3), index)
        compression = (-0.5 * noise.log() + (noise + shift.square()) / (2 * count)).mean()
        information = compression + functional.mse_loss(self.partner(core), partner_summary)
        return (
            supervised
            + error(self.head(torch.cat([core, partner_summary], 1))[:, 0], target)
            + self.config.beta * information
        )


def _build_data_objects(pairs: Pairs) -> list[Data]:
    graphs, bonds = pairs.graphs, MessagePassingLayer(pairs.spec.features).bonds
    # One-hot over the values that occur, which keeps the input as narrow as the authors'.
    one_hot = [np.unique(column)[None, :] == column[:, None] for column in graphs.labels.T]
    atoms = torch.tensor(np.hstack([*one_hot, graphs.values]), dtype=torch.float32).split(graphs.sizes.tolist())
    edges = torch.tensor(graphs.edges, dtype=torch.int64).split(np.diff(graphs.edge_offsets).tolist())
    return [
        Data(x=x, edge_index=e[:, :2].T.contiguous(), edge_attr=bonds[e[:, 2]])
        for x, e in zip(atoms, edges, strict=True)
    ]
