"""Hashes of the examples and molecules that starting weights were trained on. They are stored beside the weights."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import safetensors.numpy

from graphtune.datasets.graphs.packed import BoolArray, IntArray
from graphtune.datasets.io.values import TEST, TRAIN
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.shards import Shards
from graphtune.models.family import Family
from graphtune.tuner.store.run_directory import Run

# The hashes of the training examples, of the skeletons of each example, and of the name and skeleton of each molecule.
SEEN_EXAMPLES_KEY, SEEN_SKELETONS_KEY, SEEN_MOLECULES_KEY = "seen", "seen_skeletons", "seen_molecules"


@dataclass(frozen=True)
class TrainingRecord:
    hashes: Mapping[str, IntArray]  # a record of an earlier release may have only `SEEN_EXAMPLES_KEY`

    @classmethod
    def from_weights(cls, initial_weights: bytes) -> Self:
        return cls(safetensors.numpy.load(initial_weights))

    @classmethod
    def from_run(cls, run: Run, family: Family[Any], shards: Shards, includes_validation: bool) -> Self:
        """Record the training rows of `run` and of the runs that it started from, for comparison with `shards`."""
        source_shards = run.read_shards()
        codes = _get_split_codes(source_shards)
        is_trained = codes != TEST if includes_validation else codes == TRAIN
        hashes = {
            SEEN_EXAMPLES_KEY: _hash_names(family.iterate_identities(source_shards))[is_trained],
            SEEN_MOLECULES_KEY: _hash_molecules(source_shards, is_trained, _has_skeleton_holdout(shards)).ravel(),
        }
        inherited = {}
        if initial_weights := run.read_initial_weights():
            inherited = safetensors.numpy.load(initial_weights)
            hashes = {key: np.r_[values, inherited[key]] for key, values in hashes.items() if key in inherited}
        if _has_skeleton_holdout(shards):
            hashes[SEEN_SKELETONS_KEY] = np.r_[
                _hash_example_skeletons(Pairs.from_shards(source_shards))[is_trained],
                inherited.get(SEEN_SKELETONS_KEY, np.empty(0, np.int64)),
            ]
        return cls({key: np.unique(values.view(np.uint64)).view(np.int64) for key, values in hashes.items()})

    @property
    def has_molecules(self) -> bool:
        return SEEN_MOLECULES_KEY in self.hashes

    def count_leaked_rows(self, identities: Iterable[str], shards: Shards) -> int:
        """Count the held-out rows of `shards` that are recorded, by their `identities` or by their skeletons."""
        is_training = _get_split_codes(shards) == TRAIN
        is_seen = np.isin(_hash_names(identities), self.hashes[SEEN_EXAMPLES_KEY])
        if SEEN_SKELETONS_KEY in self.hashes:
            hashes = _hash_example_skeletons(Pairs.from_shards(shards))
            # A predefined split may itself separate stereoisomers. That leak is not caused by --init.
            is_seen |= np.isin(hashes, self.hashes[SEEN_SKELETONS_KEY]) & ~np.isin(hashes, hashes[is_training])
        return int((is_seen & ~is_training).sum())

    def find_leaked_molecules(self, shards: Shards) -> BoolArray:
        """Return whether each molecule is recorded, of those whose skeleton is in no training row of `shards`.

        Without `has_molecules`, any may be.
        """
        is_training, by_skeleton = _get_split_codes(shards) == TRAIN, _has_skeleton_holdout(shards)
        hashes = _hash_molecules(shards, ~is_training, by_skeleton)
        hashes = hashes[~np.isin(hashes[:, 1], _hash_molecules(shards, is_training, by_skeleton)[:, 1])]
        return np.asarray(np.isin(hashes, self.hashes.get(SEEN_MOLECULES_KEY, hashes)).any(1))

    def find_trained_rows(self, pairs: Pairs) -> BoolArray:
        """Return whether each row of `pairs` is recorded, by its molecules or by their skeletons."""
        is_seen = np.isin(_hash_names(pairs.iterate_identities()), self.hashes[SEEN_EXAMPLES_KEY])
        if SEEN_SKELETONS_KEY in self.hashes:
            is_seen |= np.isin(_hash_example_skeletons(pairs), self.hashes[SEEN_SKELETONS_KEY])
        return is_seen

    def find_trained_molecules(self, pairs: Pairs) -> BoolArray:
        """Return whether each of `pairs.names` is recorded, by its name or by its skeleton."""
        hashes = _hash_names_and_skeletons(pairs.names, pairs.spec.features.is_molecular)
        return np.asarray(np.isin(hashes, self.hashes.get(SEEN_MOLECULES_KEY, ())).any(1))


def _has_skeleton_holdout(shards: Shards) -> bool:
    return shards.metadata.spec.get("holdout_unit") == "skeleton"


def _get_split_codes(shards: Shards) -> IntArray:
    return np.asarray(shards.tables["examples"]["split"].to_numpy())


def _compute_skeletons(names: Iterable[str]) -> list[str]:
    from graphtune.datasets.graphs.skeletons import compute_skeleton  # imports RDKit, which training must not need

    return list(map(compute_skeleton, names))


def _hash_example_skeletons(pairs: Pairs) -> IntArray:
    """Return a hash of the set of skeletons in each row of `pairs`."""
    skeletons = _compute_skeletons(pairs.names) if pairs.spec.features.is_molecular else pairs.names
    return _hash_names(" ".join(sorted({skeletons[index] for index in row})) for row in pairs.members.tolist())


def _hash_molecules(shards: Shards, rows: BoolArray, by_skeleton: bool) -> IntArray:
    """Return `_hash_names_and_skeletons` of the molecules in `rows`."""
    names = []
    if "graphs" in shards.tables and "features" in shards.metadata.spec:
        pairs = Pairs.from_shards(shards)
        names = [pairs.names[index] for index in pairs.select_rows(np.flatnonzero(rows)).get_molecule_ids()]
        by_skeleton = by_skeleton and pairs.spec.features.is_molecular
    return _hash_names_and_skeletons(names, by_skeleton)


def _hash_names_and_skeletons(names: list[str], by_skeleton: bool) -> IntArray:
    """Return [names, 2]: the hashes of each name and of its skeleton.

    Records up to release 0.3.0 hold only names. Without `by_skeleton`, both columns hash the name.
    """
    return np.column_stack([_hash_names(names), _hash_names(_compute_skeletons(names) if by_skeleton else names)])


def _hash_names(names: Iterable[str]) -> IntArray:
    return np.frombuffer(b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names), np.int64)
