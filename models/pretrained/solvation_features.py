"""Solvation energies from the pre-trained descriptor network, as input features for a learner that is no network."""

from dataclasses import replace

import numpy as np
import safetensors.torch
import torch

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.models.pairs.learners.config import DescriptorConfig
from graphtune.models.pairs.learners.towers import DescriptorNetwork
from graphtune.models.pretrained.weights import PROBES_KEY

# A tree could split on the rounding errors of a batched product. In float64, these digits do not depend on the batch.
DECIMALS = 3


class SolvationFeatures:
    """`weights` is the descriptor network's file, and `spec` describes the rows that it will be applied to."""

    def __init__(self, weights: bytes, spec: PairSpec) -> None:
        state = safetensors.torch.load(weights)
        self.probe_descriptors = state.pop(PROBES_KEY).numpy()
        source_spec = PairSpec(
            features=spec.features, task="regression", ordered=True, headings=spec.headings, roles=spec.roles, target=""
        )
        with torch.random.fork_rng(devices=[]):
            self.network = DescriptorNetwork(DescriptorConfig(width=len(state["join.bias"])), source_spec)
        self.network.load_state_dict(state)
        self.network.double().eval()

    def compute_features(self, pairs: Pairs) -> FloatArray:
        """Return [rows, features]. A mixed solvent gets the mean over its components, weighted by their fractions."""
        if not pairs.mixture:
            return self._compute_pair_features(pairs).round(DECIMALS)
        terms = pairs.expand_mixtures()
        term_features = terms.weight[:, None] * self._compute_pair_features(terms.pairs)
        features = np.zeros((len(pairs), term_features.shape[1]))
        np.add.at(features, terms.mixture_index, term_features)
        return features.round(DECIMALS)

    def _compute_pair_features(self, pairs: Pairs) -> FloatArray:
        """Return the energy of the pair, of the solute in itself and in each probe, and of each probe in the solvent.

        Differences stand beside the solute's energies, since those decide solubility and partition.
        """
        molecule_ids, members = np.unique(pairs.members, return_inverse=True)
        descriptors = np.vstack([pairs.graphs.descriptors[molecule_ids], *self.probe_descriptors])
        probe_solutes, probe_solvents = np.arange(len(molecule_ids), len(descriptors)).reshape(2, 1, -1)
        solute, solvent = np.hsplit(members, 2)
        inputs = self.network.prepare_inputs(replace(pairs.graphs, descriptors=descriptors))
        in_solvent = self._predict_energies(inputs, pairs, solute, solvent)
        in_itself = self._predict_energies(inputs, pairs, solute, solute)
        in_probes = self._predict_energies(inputs, pairs, solute, probe_solvents)
        references = np.hstack([in_itself, in_probes])
        return np.hstack(
            [
                in_solvent,
                in_solvent - references[:, :2],
                references,
                references - references.mean(1, keepdims=True),
                self._predict_energies(inputs, pairs, probe_solutes, solvent),
            ]
        )

    @torch.no_grad()
    def _predict_energies(self, inputs: torch.Tensor, pairs: Pairs, solute: IntArray, solvent: IntArray) -> FloatArray:
        """`solute` and `solvent` index `inputs`, and are broadcast together. Each distinct pair is computed once."""
        codes = solute * len(inputs) + solvent
        distinct_codes, distinct_index = np.unique(codes, return_inverse=True)
        members, no_conditions = (
            np.column_stack(np.divmod(distinct_codes, len(inputs))),
            np.zeros((len(distinct_codes), 0)),
        )
        distinct = Pairs.from_unlabelled(
            self.network.spec, pairs.graphs, [], members, None, no_conditions, distinct_codes
        )
        return self.network.predict_from_inputs(inputs, distinct)[distinct_index]
