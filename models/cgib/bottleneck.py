"""The gate that picks a molecule's core, and the two information terms (CGIB, section 4.3.2)."""

import torch
from torch import Tensor, nn

from graphtune.models.cgib.interaction import AtomSets
from graphtune.models.nn.linear import Linear

MIN_NOISE = 1e-6  # water has one atom, which may be kept whole
MIN_DEVIATION = 1e-3  # benzene's atoms are all alike
LOGIT_EPSILON = 1e-4  # keeps the logit of a uniform draw finite


class Gate(nn.Module):
    """The logit of keeping each atom, [atoms], from its first `features` features."""

    def __init__(self, features: int, dim: int) -> None:
        super().__init__()
        self.hidden = Linear(features, dim, bias=False)
        self.norm = nn.BatchNorm1d(dim)
        self.out = nn.Linear(dim, 1)

    def forward(self, atoms: AtomSets) -> Tensor:
        hidden = self.hidden(atoms.flatten_atoms()[:, : self.hidden.in_features])
        # A single atom has no batch statistics.
        self.norm.train(self.training and len(hidden) > 1)
        logits: Tensor = self.out(self.norm(hidden).relu_())
        return logits[:, 0]


def sample_keep_probability(logits: Tensor) -> Tensor:
    """A relaxed Bernoulli draw at temperature 1."""
    return (logits + torch.rand_like(logits).logit(LOGIT_EPSILON)).sigmoid()


def inject_noise(
    atoms: AtomSets, keep_probability: list[Tensor], mean: Tensor, deviation: Tensor, uniform: bool
) -> AtomSets:
    """T = keep H + (1 - keep) noise, where the noise has the molecule's own mean and deviation."""
    draw = torch.rand_like if uniform else torch.randn_like
    means, deviations = (moment[:, None].split(atoms.layout.group_sizes) for moment in (mean, deviation))
    return atoms.replace_groups(
        (draw(group) * sigma).add_(mu).lerp(group, probability[:, :, None])
        for group, probability, mu, sigma in zip(atoms.groups, keep_probability, means, deviations, strict=True)
    )


def compute_compression_loss(
    atoms: AtomSets, keep_probability: list[Tensor], mean: Tensor, deviation: Tensor
) -> Tensor:
    """[pairs, features]: the upper bound on what the gated molecule retains of the pair (Eq. 12)."""
    layout = atoms.layout
    noise_mass = layout.sum_atoms((1 - probability).square() for probability in keep_probability).clamp_min(MIN_NOISE)[
        :, None
    ]
    shift = (
        atoms.sum_weighted(keep_probability) - layout.sum_atoms(keep_probability)[:, None] * mean
    ) / deviation.clamp_min(MIN_DEVIATION)
    return -0.5 * noise_mass.log() + (noise_mass + shift.square()) / (2 * layout.atom_count[:, None])


def compute_authors_compression_loss(
    atoms: AtomSets, keep_probability: list[Tensor], mean: Tensor, deviation: Tensor
) -> Tensor:
    """[pairs, features]: what the authors' program minimises in place of Eq. 12."""
    centres = mean[:, None].split(atoms.layout.group_sizes)
    squares = atoms.replace_groups(
        (group - centre).square() for group, centre in zip(atoms.groups, centres, strict=True)
    )
    spread = (
        squares.sum_weighted(probability.square() for probability in keep_probability)
        / deviation.clamp_min(MIN_DEVIATION).square()
    )
    return atoms.layout.sum_atoms((1 - probability).square() for probability in keep_probability)[:, None] / 2 + spread


def compute_contrastive_loss(core: Tensor, partner: Tensor, tau: float | Tensor) -> Tensor:
    """Each core should be nearest to its own partner (Eq. 14). One pair has nothing to contrast with."""
    if len(core) == 1:
        return core.new_zeros(())
    similarity = nn.functional.normalize(core) @ nn.functional.normalize(partner).T / tau
    is_own_pair = torch.eye(len(core), dtype=torch.bool, device=core.device)
    return (similarity.masked_fill(is_own_pair, -torch.inf).logsumexp(1) - similarity.diagonal()).mean()
