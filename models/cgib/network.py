"""CGIB from top to bottom."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.models.cgib import bottleneck
from graphtune.models.cgib.batches import CgibBatch, CgibInputs, MoleculeBatch
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.cgib.encoders import build_encoder
from graphtune.models.cgib.fragments import FragmentEmbedding
from graphtune.models.cgib.heads import Head, Tower
from graphtune.models.cgib.interaction import AtomSets, EncodedMolecules, compute_interaction
from graphtune.models.cgib.readout import Set2Set
from graphtune.models.nn.descriptor_scale import DescriptorScaler
from graphtune.models.nn.linear import Linear
from graphtune.models.pairs.learners.network import MixtureHead, PairNetwork, TrainingBatch

DESCRIPTOR_DROPOUT = 0.2


@dataclass(frozen=True)
class Readout:
    atoms: AtomSets  # H
    summary: Tensor  # z = Set2Set(H)
    vector: Tensor  # what the head receives


@dataclass(frozen=True)
class UngatedPass:
    """The pairs of one `PairLayout`, in its order, after the pass from which predictions come."""

    sides: tuple[Readout, Readout]
    conditions: Tensor
    output: Tensor


class MoleculeBranch(nn.Module):
    """The layers that serve one side of the pair, or both sides if they are shared."""

    def __init__(self, config: CgibConfig, spec: PairSpec, is_gated: bool) -> None:
        super().__init__()
        width = config.dim if config.variant == "concat" else 2 * config.dim
        self.encoder = build_encoder(config.encoder, spec.features, config.dim, config.layers)
        self.fragments = FragmentEmbedding(config.fragments, config.radius, config.dim) if config.fragments else None
        self.set2set = Set2Set(width)
        self.tower = Tower(config, 2 * width) if config.head == "product" else None
        self.describe = None
        if config.uses_descriptors and spec.features.descriptors:
            self.scale = DescriptorScaler(spec.features.descriptors)
            self.describe = nn.Sequential(
                nn.Dropout(DESCRIPTOR_DROPOUT), nn.Linear(self.scale.output_dim, config.head_dim)
            )
        self.output_dim = config.head_dim if self.tower else 2 * width
        # The `ib_first` ablation compresses only the molecule's own half of H.
        self.compressed_dim = config.dim if config.variant == "ib_first" else width
        if is_gated:
            self.gate = bottleneck.Gate(self.compressed_dim, config.dim)
        if is_gated and config.variant == "cgib":
            self.partner = Linear(2 * width, 2 * width)

    def copy_input_scaling(self, state: Mapping[str, Tensor], prefix: str) -> None:
        if self.describe:
            self.scale.copy_from(state, f"{prefix}scale.", [self.describe.get_parameter("1.weight")])

    def encode_molecules(self, batch: MoleculeBatch) -> EncodedMolecules:
        embeddings = torch.cat([self.encoder(part) for part in batch.parts])
        hashes = torch.cat([part.colours for part in batch.parts])
        if self.fragments:
            embeddings = embeddings + self.fragments(hashes)
        descriptor_embeddings = self.describe(batch.descriptors) if self.describe else None
        fragment_sums = None
        if self.tower and self.tower.fragments:
            parts = zip(batch.parts, batch.part_atoms, strict=True)
            fragment_sums = torch.cat([self.tower.fragments(part.colours, *atoms) for part, atoms in parts])
        return EncodedMolecules(nn.functional.normalize(embeddings), hashes, descriptor_embeddings, fragment_sums)

    def compute_readout(self, atoms: AtomSets, keep_probability: Tensor | None = None) -> Readout:
        summary = self.set2set(atoms)
        return Readout(atoms, summary, self.tower(summary, atoms, keep_probability) if self.tower else summary)


class Cgib(PairNetwork[CgibInputs, CgibBatch]):
    config: CgibConfig
    output_layer_name = "head.mlp.2"  # of the product head

    def __init__(self, config: CgibConfig, spec: PairSpec) -> None:
        super().__init__(config, spec)
        self.gated_sides = range(2 if config.symmetric else 1) if config.is_gated else range(0)
        sides = range(1 if config.shared else 2)
        self.roles = nn.ModuleList(MoleculeBranch(config, spec, side in self.gated_sides) for side in sides)
        # For a mixture, the head gives a vector for each two of its molecules, and those are mixed.
        output_dim = config.head_dim if spec.components else spec.output_count
        self.head = Head(config, self.get_branch(0).output_dim, spec.condition_count, output_dim, spec.ordered)
        self.mixing = MixtureHead(output_dim, spec.output_count) if spec.components else None

    def get_branch(self, side: int) -> MoleculeBranch:
        return cast(MoleculeBranch, self.roles[side % len(self.roles)])

    def fit_scales(self, train: Pairs) -> None:
        super().fit_scales(train)
        for branch in map(self.get_branch, range(len(self.roles))):
            if branch.describe:
                branch.scale.fit(train.graphs.descriptors[train.get_molecule_ids()])

    def forward(self, batch: CgibBatch) -> Tensor:
        return self._to_row_outputs(torch.cat([ungated.output for ungated in self.iterate_passes(batch)]), batch)

    def iterate_passes(self, batch: CgibBatch) -> Iterator[UngatedPass]:
        encoded = [self.get_branch(side).encode_molecules(part) for side, part in enumerate(batch.molecules)]
        for layout in batch.passes:
            h1, h2 = map(AtomSets.from_molecules, (encoded[0], encoded[-1]), layout.sides)
            if self.config.variant != "concat":
                h1, h2 = compute_interaction(h1, h2)
            first, second = self.get_branch(0).compute_readout(h1), self.get_branch(1).compute_readout(h2)
            output = self.head(first.vector, second.vector, layout.conditions)
            yield UngatedPass((first, second), layout.conditions, output)

    def compute_losses(self, batch: TrainingBatch[CgibBatch], settings: Mapping[str, Any]) -> dict[str, Tensor]:
        """L = L_sup + L_pred + beta (L_MI1 + L_MI2), the last three once per gated side (Eq. 15)."""

        def compute_error(output: Tensor) -> Tensor:
            return self.compute_supervised_loss(self._to_row_outputs(output, batch.inputs), batch.targets)

        [ungated] = self.iterate_passes(batch.inputs)
        terms = {"supervised": compute_error(ungated.output)}
        for side in self.gated_sides if batch.step % self.config.gate_every == 0 else ():
            branch, atoms = self.get_branch(side), ungated.sides[side].atoms
            keep_probability = bottleneck.sample_keep_probability(branch.gate(atoms))
            output, core, compression = self.run_gated_pass(ungated, side, keep_probability)
            side_terms = {
                "prediction": compute_error(output),
                "compression": compression,
                **self._compute_partner_loss(branch, core, ungated.sides[1 - side].summary, settings),
                "kept": keep_probability.detach().mean() / len(self.gated_sides),
            }
            terms |= {name: terms.get(name, 0) + term for name, term in side_terms.items()}
        if "prediction" not in terms:
            return {"loss": terms["supervised"], **terms}
        bound = terms["compression"] + terms.get("partner", 0)
        return {"loss": terms["supervised"] + terms["prediction"] + settings["beta"] * bound, **terms}

    def run_gated_pass(
        self, ungated: UngatedPass, side: int, keep_probability: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Replace the atoms of `side` by noise, as far as `keep_probability`, which is [atoms], drops them.

        Return the head's output, the summary of that side's core, and L_MI1.
        """
        config, branch, atoms = self.config, self.get_branch(side), ungated.sides[side].atoms
        padded, moments = atoms.layout.pad_values(keep_probability), atoms.compute_moments()
        noisy_atoms = bottleneck.inject_noise(atoms, padded, *moments, uniform=config.authors)
        core = branch.compute_readout(noisy_atoms, keep_probability)
        compute_bound = (
            bottleneck.compute_authors_compression_loss if config.authors else bottleneck.compute_compression_loss
        )
        compression = compute_bound(atoms, padded, *moments)[:, : branch.compressed_dim].mean()
        first, second = (ungated.sides[0], core) if side else (core, ungated.sides[1])
        return self.head(first.vector, second.vector, ungated.conditions), core.summary, compression

    def _compute_partner_loss(
        self, branch: MoleculeBranch, core: Tensor, partner: Tensor, settings: Mapping[str, Any]
    ) -> dict[str, Tensor]:
        """L_MI2, if the variant has one. In a stack of both variants, `is_contrastive` is a tensor of 0 and 1."""
        is_contrastive, losses = settings["is_contrastive"], []
        if self.config.variant == "cgib":
            losses.append(nn.functional.mse_loss(branch.partner(core), partner))
        if isinstance(is_contrastive, Tensor) or is_contrastive:
            losses.append(bottleneck.compute_contrastive_loss(core, partner, settings["tau"]))
        if len(losses) == 2:
            return {"partner": torch.where(is_contrastive > 0, losses[1], losses[0])}
        return {"partner": losses[0]} if losses else {}

    def _to_row_outputs(self, pair_outputs: Tensor, batch: CgibBatch) -> Tensor:
        output = pair_outputs.index_select(0, batch.inverse_order)
        return self.mixing(output, batch.mixtures) if self.mixing else output
