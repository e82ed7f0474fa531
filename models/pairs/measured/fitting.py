"""Fitting each target's `OffsetModel` to out-of-fold residuals, by the method of moments.

Every estimate uses the same sample of (row, partner) pairs, which have a molecule or the system in common.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import erfcx

from graphtune.datasets.graphs.packed import BoolArray, FloatArray, HashArray, IntArray, mix_hashes
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.novelty import compute_training_mask
from graphtune.models.evaluation.calibration import COVERAGE
from graphtune.models.evaluation.censoring import compute_truncated_mean
from graphtune.models.pairs.blend import BlendOutput
from graphtune.models.pairs.held_out import HeldOutPredictions
from graphtune.models.pairs.measured.keys import RowKeys
from graphtune.models.pairs.measured.offsets import (
    DEFAULT_WIDTH_SCALE,
    MOLECULE_KIND_COUNT,
    ROW_KIND_COUNT,
    Design,
    OffsetModel,
    RowKinds,
    classify_rows,
    compute_width_factor,
    to_probit,
)

MAX_PARTNER_SAMPLES, MIN_PARTNER_SAMPLES = 200_000, 5000  # over all targets, and for each
MAX_PARTNERS_PER_ROW = 20
MIN_OFFSET_COUNT = 5  # distinct molecules or systems behind an estimate
MIN_REMAINDER_FRACTION = 0.05  # of a row kind's variance, which molecule offsets may not explain
MIN_NOISE_FRACTION = 0.01
MIN_VARIANCE = 1e-30
MAX_LOGIT = 10.0
WIDTH_SCALES = np.geomspace(0.7, 10, 60)


class Partners(NamedTuple):
    rows: IntArray
    partners: IntArray
    shared_keys: HashArray  # of the molecule or system by which the partner was drawn

    @property
    def has_enough_offsets(self) -> bool:
        return len(np.unique(self.shared_keys)) >= MIN_OFFSET_COUNT

    def select_samples(self, mask: BoolArray) -> "Partners":
        return Partners(self.rows[mask], self.partners[mask], self.shared_keys[mask])


def fit_offset_models(held_out: HeldOutPredictions, blend: BlendOutput, train: Pairs) -> list[OffsetModel]:
    """Return a model for each target, or none for multi-class. `blend` holds the outputs for `held_out`."""
    pairs = held_out.pairs
    if pairs.spec.classes or not len(pairs):
        return []
    keys, kinds_by_target = classify_held_out_rows(held_out, train)
    targets, outputs, margins = (
        array.reshape(len(pairs), -1).T for array in (np.where(pairs.is_bound, np.nan, pairs.target), *blend)
    )
    sample_count = max(MAX_PARTNER_SAMPLES // len(targets), MIN_PARTNER_SAMPLES)
    return [
        _fit_binary_target(keys, kinds, target, output, sample_count)
        if pairs.spec.task == "binary"
        else _fit_numeric_target(keys, kinds, target - output, margin, sample_count)
        for kinds, target, output, margin in zip(kinds_by_target, targets, outputs, margins, strict=True)
    ]


def classify_held_out_rows(held_out: HeldOutPredictions, train: Pairs) -> tuple[RowKeys, Iterator[RowKinds]]:
    """Return the rows' keys, and each target's kinds. A fold trained on the rest of `train`."""
    pairs = held_out.pairs
    keys, train_inputs = RowKeys.from_pairs(pairs), RowKeys.from_pairs(train).inputs
    folds = []
    for fold in np.unique(held_out.fold):
        rows = np.flatnonzero(held_out.fold == fold)
        fold_train = train.select_rows(np.flatnonzero(~np.isin(train_inputs, keys.inputs[rows])))
        folds.append((rows, pairs.select_rows(rows), compute_training_mask(fold_train)))

    def classify_target(index: int) -> RowKinds:
        kinds = RowKinds(np.zeros(keys.weights.shape, np.int64), np.zeros(len(pairs), np.int64))
        for rows, fold_pairs, training_mask in folds:
            kinds.molecules[rows], kinds.rows[rows] = classify_rows(fold_pairs, training_mask[..., index])
        return kinds

    # Each fold has its own members, and so its own offsets.
    fold_hashes = mix_hashes(held_out.fold.astype(np.uint64))
    fold_keys = replace(keys, molecules=keys.molecules + fold_hashes[:, None], system=keys.system + fold_hashes)
    return fold_keys, map(classify_target, range(len(pairs.spec.target_names)))


def _fit_numeric_target(
    keys: RowKeys, kinds: RowKinds, residuals: FloatArray, margins: FloatArray, sample_count: int
) -> OffsetModel:
    """Rows whose `residuals` are NaN are ignored. `margins` are the half-widths of the uncorrected intervals."""
    is_valid = np.isfinite(residuals)
    by_molecule, by_system = _sample_molecule_and_system_partners(keys, is_valid, sample_count)
    kind_masks = _get_kind_masks(keys, kinds, is_valid)
    totals = np.array([max(_compute_mean(np.square(residuals[mask])), MIN_VARIANCE) for mask in kind_masks])
    # A bias that all rows have would otherwise count towards the variance of every kind of molecule.
    centred = residuals - _compute_mean(residuals[is_valid])
    molecule_variances = _fit_molecule_variances(keys, kinds, centred, 1 / totals[kinds.rows], by_molecule)
    noise_variances = np.full(ROW_KIND_COUNT, np.nan)
    for kind, mask in enumerate(kind_masks):
        repeats = by_system.select_samples(mask[by_system.rows])
        if repeats.has_enough_offsets:
            noise_variances[kind] = np.square(residuals[repeats.rows] - residuals[repeats.partners]).mean() / 2
    model = _build_model(keys, kinds, kind_masks, totals, molecule_variances, noise_variances)
    design = Design.from_keys(model, keys, kinds)
    model.width_scales = (
        _fit_width_scale(design, residuals, margins, by_molecule),
        _fit_width_scale(design, residuals, margins, by_system),
    )
    return model


def _fit_binary_target(
    keys: RowKeys, kinds: RowKinds, labels: FloatArray, logits: FloatArray, sample_count: int
) -> OffsetModel:
    """Fit to the working residuals of a probit model, whose products estimate the latent covariance to first order."""
    is_valid, probits = np.isfinite(labels + logits), to_probit(np.clip(logits, -MAX_LOGIT, MAX_LOGIT))
    positive_score, negative_score = compute_truncated_mean(-probits, erfcx), compute_truncated_mean(probits, erfcx)
    information = positive_score * negative_score
    residuals = np.where(labels == 1, positive_score, -negative_score) / information
    by_molecule, by_system = _sample_molecule_and_system_partners(keys, is_valid, sample_count)
    molecule_variances = _fit_molecule_variances(keys, kinds, residuals, information, by_molecule)
    kind_masks, noise_variances = _get_kind_masks(keys, kinds, is_valid), np.full(ROW_KIND_COUNT, np.nan)
    for kind, mask in enumerate(kind_masks):
        rows, partners, _ = repeats = by_system.select_samples(mask[by_system.rows])
        if repeats.has_enough_offsets:
            weights = information[rows] * information[partners]
            covariance = np.average(residuals[rows] * residuals[partners], weights=weights)
            noise_variances[kind] = np.clip(1 - covariance, MIN_REMAINDER_FRACTION, 1)
    return _build_model(keys, kinds, kind_masks, np.ones(ROW_KIND_COUNT), molecule_variances, noise_variances)


def _build_model(
    keys: RowKeys,
    kinds: RowKinds,
    kind_masks: list[BoolArray],
    totals: FloatArray,
    molecule_variances: FloatArray,
    noise_variances: FloatArray,
) -> OffsetModel:
    """Give the system what molecules and noise leave of each kind's total. A NaN noise variance takes all of it."""
    explained = (np.square(keys.weights) * molecule_variances[kinds.molecules]).sum(1)
    remainders = totals - [_compute_mean(explained[mask]) for mask in kind_masks]
    remainders = np.maximum(remainders, MIN_REMAINDER_FRACTION * totals)
    noise_variances = np.where(np.isnan(noise_variances), remainders, noise_variances)
    noise_variances = np.maximum(noise_variances, MIN_NOISE_FRACTION * totals)
    return OffsetModel(
        molecule_variances=molecule_variances.tolist(),
        system_variances=np.maximum(remainders - noise_variances, 0).tolist(),
        noise_variances=noise_variances.tolist(),
    )


def _get_kind_masks(keys: RowKeys, kinds: RowKinds, is_valid: BoolArray) -> list[BoolArray]:
    """Return the valid rows of each row kind, or all valid rows for a kind that has too few systems."""
    masks = (is_valid & (kinds.rows == kind) for kind in range(ROW_KIND_COUNT))
    return [mask if len(np.unique(keys.system[mask])) >= MIN_OFFSET_COUNT else is_valid for mask in masks]


def _compute_mean(values: FloatArray) -> float:
    return float(values.mean()) if len(values) else 0.0


def _sample_molecule_and_system_partners(
    keys: RowKeys, is_valid: BoolArray, sample_count: int
) -> tuple[Partners, Partners]:
    """Return partners that share a molecule and not the system, and those that share the system and not all inputs."""
    by_molecule = _sample_partners(keys.molecules, (keys.weights > 0) & is_valid[:, None], sample_count)
    by_system = _sample_partners(keys.system[:, None], is_valid[:, None], sample_count)
    return (
        by_molecule.select_samples(keys.system[by_molecule.rows] != keys.system[by_molecule.partners]),
        by_system.select_samples(keys.inputs[by_system.rows] != keys.inputs[by_system.partners]),
    )


def _sample_partners(keys: HashArray, is_used: BoolArray, sample_count: int) -> Partners:
    """Draw cells of `keys`, [rows, columns], where `is_used`, and for each a random row that has the same key."""
    rng, order = np.random.default_rng(0), np.argsort(keys[is_used], kind="stable")
    rows, sorted_keys = np.nonzero(is_used)[0][order], keys[is_used][order]
    cells = rng.permutation(len(rows))[:sample_count]
    cells = np.resize(cells, min(sample_count, MAX_PARTNERS_PER_ROW * len(rows)))
    start, stop = (np.searchsorted(sorted_keys, sorted_keys[cells], side) for side in ("left", "right"))
    return Partners(rows[cells], rows[rng.integers(start, stop)], sorted_keys[cells])


def _compute_overlap(keys: HashArray, weights: FloatArray, samples: Partners) -> FloatArray:
    """Return [samples, columns]: the weight of each key of the row, times that of the same key in the partner."""
    is_shared = keys[samples.rows, :, None] == keys[samples.partners, None, :]
    return np.asarray(weights[samples.rows] * (is_shared * weights[samples.partners, None, :]).sum(2))


def _fit_molecule_variances(
    keys: RowKeys, kinds: RowKinds, residuals: FloatArray, precisions: FloatArray, samples: Partners
) -> FloatArray:
    """Regress the product of two residuals on the molecules that their rows share, weighted by both `precisions`.

    Each estimate is shrunk by its standard error over molecules, to 0 if it is no larger than that.
    """
    variances, (rows, partners, shared_keys) = np.zeros(MOLECULE_KIND_COUNT), samples
    if not samples.has_enough_offsets:
        return variances
    scales = np.sqrt(precisions[rows] * precisions[partners])
    overlap = _compute_overlap(keys.molecules, keys.weights, samples) * scales[:, None]
    features = np.column_stack(
        [overlap.sum(1, where=kinds.molecules[rows] == kind) for kind in range(MOLECULE_KIND_COUNT)]
    )
    products = residuals[rows] * residuals[partners] * scales
    estimates, cluster = nnls(features, products)[0], np.unique(shared_keys, return_inverse=True)[1]
    errors = products - features @ estimates
    for kind, (feature, estimate) in enumerate(zip(features.T, estimates, strict=True)):
        if estimate > 0 and samples.select_samples(feature > 0).has_enough_offsets:
            standard_error = np.linalg.norm(np.bincount(cluster, feature * errors)) / np.square(feature).sum()
            variances[kind] = estimate * max(1 - (standard_error / estimate) ** 2, 0)
    return variances


def _fit_width_scale(design: Design, residuals: FloatArray, margins: FloatArray, samples: Partners) -> float:
    """Correct each row by its partner alone, and return the smallest of `WIDTH_SCALES` whose intervals cover.

    A sample is weighted by the fraction of its variance that is explained, since the scale acts in proportion to it.
    """
    rows, partners, variance = samples.rows, samples.partners, design.variance
    covariance = _compute_overlap(design.keys, design.loadings, samples).sum(1)
    explained = np.square(covariance) / (variance[rows] * variance[partners])
    is_used = (explained > 0) & np.isfinite(margins[rows])
    if not samples.select_samples(is_used).has_enough_offsets:
        return DEFAULT_WIDTH_SCALE
    errors = np.abs(residuals[rows] - covariance / variance[partners] * residuals[partners])[is_used]
    explained, margins = explained[is_used], margins[rows][is_used]
    for scale in WIDTH_SCALES:
        if np.average(errors <= margins * compute_width_factor(1 - explained, scale), weights=explained) >= COVERAGE:
            break
    return float(scale)
