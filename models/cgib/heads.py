"""From two molecules' vectors and the conditions to the output."""

import torch
from torch import Tensor, nn

from graphtune.models.cgib.config import CgibConfig
from graphtune.models.cgib.fragments import FragmentSum
from graphtune.models.cgib.interaction import AtomSets
from graphtune.models.nn.embedding_sums import gather_rows

SUM_SCALE = 0.3  # brings a sum over some tens of atoms to the scale of the other inputs


class Tower(nn.Module):
    """The product head's vector of one molecule, before it is combined with the other's."""

    def __init__(self, config: CgibConfig, features: int) -> None:
        super().__init__()
        width = config.head_dim
        # The summary's blocks differ in scale by the partner's size, so each is normalised alone.
        self.summary = nn.Sequential(nn.GroupNorm(features // config.dim, features), nn.Linear(features, width))
        self.total = nn.Linear(config.dim, width, bias=False)
        self.fragments = FragmentSum(config.fragments, config.radius, width) if config.fragments else None
        self.norm = nn.LayerNorm(width) if config.normalise else nn.Identity()
        self.out = nn.Sequential(nn.SiLU(), nn.Dropout(config.dropout), nn.Linear(width, width))

    def forward(self, summary: Tensor, atoms: AtomSets, keep_probability: Tensor | None) -> Tensor:
        """Set2Set averages, so sums over the kept atoms stand beside it: many properties grow with size."""
        layout, molecules = atoms.layout, atoms.molecules
        atom_weights = layout.masks if keep_probability is None else layout.pad_values(keep_probability)
        atom_sum = atoms.sum_weighted(atom_weights)[:, : self.total.in_features]
        hidden = self.summary(summary) + self.total(SUM_SCALE * atom_sum)
        if molecules.descriptor_embeddings is not None:
            descriptor_embeddings = gather_rows(molecules.descriptor_embeddings, layout.molecule_ids)
            if keep_probability is not None:
                kept_fraction = layout.sum_atoms(atom_weights) / layout.atom_count
                descriptor_embeddings = kept_fraction[:, None] * descriptor_embeddings
            hidden = hidden + descriptor_embeddings
        if self.fragments and keep_probability is not None:
            hashes, atom_counts = molecules.environment_hashes, layout.atom_count.long()
            hidden = hidden + self.fragments(hashes, layout.atom_to_row, atom_counts, keep_probability)
        elif molecules.fragment_sums is not None:
            hidden = hidden + gather_rows(molecules.fragment_sums, layout.molecule_ids)
        output: Tensor = self.out(self.norm(hidden))
        return output


class Head(nn.Module):
    """For unordered pairs, swapping the two vectors leaves the output exactly as it is."""

    def __init__(self, config: CgibConfig, features: int, condition_count: int, outputs: int, ordered: bool) -> None:
        super().__init__()
        self.uses_product, self.ordered = config.head == "product", ordered
        inputs = ((3 if ordered else 2) if self.uses_product else 2) * features + condition_count
        width = config.head_dim
        hidden = {"linear": [], "mlp": [width, width // 2], "product": [width]}[config.head]
        self.mlp = nn.Sequential()
        for size in hidden:
            self.mlp.extend(nn.Sequential(nn.Linear(inputs, size), nn.ReLU()))
            inputs = size
        self.mlp.append(nn.Linear(inputs, outputs))

    def forward(self, first: Tensor, second: Tensor, conditions: Tensor) -> Tensor:
        if self.uses_product:
            views = [[first * second, first, second] if self.ordered else [first * second, first + second]]
        else:
            views = [[first, second]] if self.ordered else [[first, second], [second, first]]
        return torch.stack([self.mlp(torch.cat([*view, conditions], 1)) for view in views]).mean(0)
