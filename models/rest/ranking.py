"""Each true triple against corrupted copies of itself."""

import numpy as np

from graphtune.datasets.graphs.packed import BoolArray, FloatArray, IntArray
from graphtune.models.evaluation.metrics import compute_auroc, compute_average_precision

NEGATIVE_COUNT = 49
EXTRA_SAMPLE_COUNT = 32
RETRY_SAMPLE_FACTOR = 64  # entities tried per negative, where the first draws gave too few
SCORE_DECIMALS = 5  # equal subgraphs must tie, whatever their index in a batch


def corrupt_triples(
    queries: IntArray, side: IntArray, true_triples: IntArray, count: int, rng: np.random.Generator
) -> tuple[IntArray, BoolArray]:
    """Return [queries, 1 + count, 3] candidates, and a mask of those that exist, since a hub may have too few.

    Each query is followed by distinct triples not in `true_triples`, with another head (`side` 0) or tail (`side` 2).
    """
    pool = np.unique(true_triples[:, [0, 2]])
    samples = rng.choice(pool, (len(queries), 2 * count + EXTRA_SAMPLE_COUNT))
    candidates, candidate_mask = _select_negatives(queries, side, true_triples, count, samples)
    if (is_incomplete := ~candidate_mask.all(1)).any():  # as around a hub, where most copies are true
        retry_pool = np.resize(
            rng.permutation(pool)[: RETRY_SAMPLE_FACTOR * count],
            max(count, min(len(pool), RETRY_SAMPLE_FACTOR * count)),
        )
        samples = rng.permuted(np.tile(retry_pool, (int(is_incomplete.sum()), 1)), axis=1)
        candidates[is_incomplete], candidate_mask[is_incomplete] = _select_negatives(
            queries[is_incomplete], side[is_incomplete], true_triples, count, samples
        )
    return candidates, candidate_mask


def _select_negatives(
    queries: IntArray, side: IntArray, true_triples: IntArray, count: int, samples: IntArray
) -> tuple[IntArray, BoolArray]:
    copies = queries[:, None].repeat(samples.shape[1], 1)
    copies[np.arange(len(queries)), :, side] = samples
    order = samples.argsort(1, kind="stable")
    is_first = np.empty(samples.shape, bool)
    np.put_along_axis(is_first, order, np.diff(np.take_along_axis(samples, order, 1), prepend=-1) > 0, 1)
    entity_count = true_triples[:, [0, 2]].max() + 1
    shape = (entity_count, true_triples[:, 1].max() + 1, entity_count)
    is_true = np.isin(
        np.ravel_multi_index(tuple(copies.T), shape).T, np.ravel_multi_index(tuple(true_triples.T), shape)
    )
    usable = is_first & ~is_true & (copies[..., 0] != copies[..., 2])
    selected = (~usable).argsort(1, kind="stable")[:, :count]
    candidates = np.concatenate([queries[:, None], np.take_along_axis(copies, selected[..., None], 1)], 1)
    return candidates, np.pad(np.take_along_axis(usable, selected, 1), ((0, 0), (1, 0)), constant_values=True)


def compute_ranking_scores(output: FloatArray) -> dict[str, float]:
    """`output` is [lists, 1 + negatives] with the true triple first, and NaN where there is no negative.

    Average precision and AUROC take one negative for each true triple. Ranks need the whole list.
    """
    output = output.round(SCORE_DECIMALS)
    target, logits = to_binary_examples(output)
    scores = {"average_precision": compute_average_precision(target, logits), "auroc": compute_auroc(target, logits)}
    if output.shape[1] <= NEGATIVE_COUNT:
        return scores
    # A tied triple takes each of the tied ranks equally often, so a constant scorer gets chance.
    above, tied = (output > output[:, :1]).sum(1), (output == output[:, :1]).sum(1)
    harmonic = np.r_[0, np.cumsum(1 / np.arange(1, output.shape[1] + 1))]
    hits = {f"hits_at_{k}": float(np.mean((k - above).clip(0, tied) / tied)) for k in (10, 1)}
    return scores | hits | {"mrr": float(np.mean((harmonic[above + tied] - harmonic[above]) / tied))}


def to_binary_examples(output: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the labels and the outputs of each list's true triple and first negative."""
    rows, columns = np.nonzero(~np.isnan(output[:, :2]))
    return (columns == 0).astype(np.float64), output[rows, columns]


def compute_ranks(output: FloatArray) -> FloatArray:
    """Return the true triple's rank in each row of `output`, averaged over ties."""
    output = output.round(SCORE_DECIMALS)
    return np.asarray((output > output[:, :1]).sum(1) + ((output == output[:, :1]).sum(1) + 1) / 2)
