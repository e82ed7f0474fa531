"""Messages along directed bonds (D-MPNN; Yang et al., 2019), with an encoder for each molecule of a row."""

import torch
from torch import nn
from torch_geometric.utils import scatter


class Encoder(nn.Module):
    def __init__(self, shape, width, depth):
        super().__init__()
        self.depth, self.start = depth, nn.Linear(shape.atom_features + shape.bond_features, width)
        self.update, self.atom = nn.Linear(width, width, bias=False), nn.Linear(shape.atom_features + width, width)

    def forward(self, batch):
        (source, target), atom_count = batch.edge_index, len(batch.x)
        reverse = torch.empty_like(source)  # for each directed bond, the index of its reverse
        reverse[(target * atom_count + source).argsort()] = (source * atom_count + target).argsort()
        initial = self.start(torch.cat([batch.x[source], batch.edge_attr], dim=1))
        bonds = initial.relu()
        for _ in range(self.depth - 1):
            incoming = scatter(bonds, target, dim_size=atom_count)
            bonds = (initial + self.update(incoming.index_select(0, source) - bonds.index_select(0, reverse))).relu()
        states = self.atom(torch.cat([batch.x, scatter(bonds, target, dim_size=atom_count)], dim=1)).relu()
        return scatter(states, batch.batch) / 10  # a sum, scaled to be near 1 for a small molecule


class Dmpnn(nn.Module):
    def __init__(self, shape, width: int = 64, depth: int = 3):
        super().__init__()
        self.encoders = nn.ModuleList(Encoder(shape, width, depth) for _ in range(shape.molecules))
        self.hidden = nn.Linear(shape.molecules * width + shape.conditions, 2 * width)
        self.head = nn.Sequential(nn.SiLU(), nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, shape.outputs))

    def forward(self, molecules, conditions):
        vectors = [encoder(batch) for encoder, batch in zip(self.encoders, molecules, strict=True)]
        return self.head(self.hidden(torch.cat([*vectors, conditions], dim=1)))
