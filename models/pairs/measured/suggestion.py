"""Choosing a batch of rows to measure, by upper confidence bound (as in GP-BUCB, Desautels et al., JMLR 2014)."""

import math
from typing import NamedTuple

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray
from graphtune.models.pairs.measured.correction import Correction
from graphtune.models.pairs.measured.offsets import Design, to_probit

EXPLORATION_WEIGHT = 1.0  # standard deviations
MAX_MOLECULE_FRACTION = 0.3  # of a batch's rows, in which one molecule occurs at no penalty
REPETITION_PENALTY = 0.5  # standard deviations, beyond that
MAX_BATCH_SIZE = 1000
POOL_SIZE = 20_000  # the systems with the highest bounds, from which a batch is chosen


class Candidate(NamedTuple):
    """One row's corrected prediction, and its row of a `Design` with the posterior's loadings."""

    value: float  # on the scale of the offsets
    deviation: float
    keys: list[int]
    loadings: list[float]
    noise_variance: float


def build_candidates(
    output: FloatArray, design: Design, correction: Correction | None, is_binary: bool
) -> list[Candidate]:
    """`output` holds values, or logits if `is_binary`, to which `correction` has been applied."""
    if correction:
        design = correction.posterior.shrink_loadings(design)
    deviation = np.sqrt(design.variance)
    value = to_probit(output) * deviation if is_binary else output
    fields = (value, deviation, design.keys, design.loadings, design.noise_variance)
    return list(map(Candidate, *(field.tolist() for field in fields)))


class CandidatePool[Item]:
    """Keeps the best row of each of the best systems, in bounded memory."""

    def __init__(self, lowest: bool) -> None:
        self._sign = -1 if lowest else 1
        self._entries: dict[int, tuple[float, Candidate, Item]] = {}  # by system, with the confidence bound

    def add_candidate(self, candidate: Candidate, item: Item) -> None:
        bound, system = self._sign * candidate.value + EXPLORATION_WEIGHT * candidate.deviation, candidate.keys[-1]
        if system not in self._entries or bound > self._entries[system][0]:
            self._entries[system] = bound, candidate, item
        if len(self._entries) >= 2 * POOL_SIZE:
            self._entries = dict(sorted(self._entries.items(), key=lambda entry: -entry[1][0])[:POOL_SIZE])

    def select_items(self, batch_size: int) -> list[Item]:
        """Return up to `batch_size` items, in the order of choice.

        After each choice, the variances of its offsets shrink as if it had been measured.
        """
        if not self._entries:
            return []
        _, candidates, items = zip(*self._entries.values(), strict=True)
        values, _, keys, loadings, noise_variances = zip(*candidates, strict=True)
        value, squared_loadings = self._sign * np.array(values), np.square(loadings)
        noise_variance = np.array(noise_variances)
        offsets, offset_index = np.unique(np.array(keys, np.uint64), return_inverse=True)
        offset_variances, counts = np.ones(len(offsets)), np.zeros(len(offsets), np.int64)
        max_count, batch = math.ceil(round(MAX_MOLECULE_FRACTION * batch_size, 9)), list[int]()
        for _ in range(min(batch_size, len(items))):
            terms = squared_loadings * offset_variances[offset_index]
            variance = terms.sum(1) + noise_variance
            weight = EXPLORATION_WEIGHT - REPETITION_PENALTY * (counts[offset_index] >= max_count).sum(1)
            bounds = value + weight * np.sqrt(variance)
            bounds[batch] = -np.inf
            batch.append(row := int(bounds.argmax()))
            np.multiply.at(offset_variances, offset_index[row], 1 - terms[row] / variance[row])
            counts[offset_index[row]] += 1
        return [items[row] for row in batch]
