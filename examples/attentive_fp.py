"""PyG's AttentiveFP (Xiong et al., 2020) for each molecule, and a small network on their vectors and the conditions."""

import torch
from torch import nn
from torch_geometric.nn import AttentiveFP


class Attentive(nn.Module):
    def __init__(self, shape, width: int = 64, layers: int = 2):
        super().__init__()
        self.encoders = nn.ModuleList(
            AttentiveFP(shape.atom_features, width, width, shape.bond_features, layers, num_timesteps=2)
            for _ in range(shape.molecules)
        )
        self.head = nn.Sequential(
            nn.Linear(shape.molecules * width + shape.conditions, 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, width),
            nn.SiLU(),
            nn.Linear(width, shape.outputs),
        )

    def forward(self, molecules, conditions):
        vectors = [
            encoder(batch.x, batch.edge_index, batch.edge_attr, batch.batch)
            for encoder, batch in zip(self.encoders, molecules, strict=True)
        ]
        return self.head(torch.cat([*vectors, conditions], dim=1))
