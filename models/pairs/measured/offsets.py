"""A random-effects model of one target's residuals.

    residual = sum over the row's molecules of weight * offset(molecule, role) + offset(system) + noise

The offsets are independent Gaussians with mean 0. Their posterior is the solution of one sparse linear system.
For a binary target, the residual is that of a probit model's latent value, and a label is a bound on it.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel
from scipy import sparse
from scipy.special import erfcx, log_expit, log_ndtr, ndtri_exp

from graphtune.datasets.graphs.packed import BoolArray, FloatArray, HashArray, IntArray
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.evaluation.censoring import compute_truncated_mean
from graphtune.models.pairs.measured.keys import RowKeys, get_column_roles, search_hashes

MOLECULE_KIND_COUNT = ROW_KIND_COUNT = 4
# Posterior variances are exact while there are this few offsets plus measurements, and a random projection beyond.
SKETCH_WIDTH = 256
MIN_BOUND_INFORMATION = 1e-6
DEFAULT_WIDTH_SCALE = 2.0  # with too few held-out rows to fit one


class OffsetModel(BaseModel):
    """The parameters for one target, fitted to out-of-fold residuals. The kinds are those of `classify_rows`."""

    molecule_variances: list[float]  # by molecule kind
    system_variances: list[float]  # by row kind
    noise_variances: list[float]  # by row kind
    # For `compute_width_factor`: of a row whose system was not measured, and of one whose system was.
    width_scales: tuple[float, float] = (DEFAULT_WIDTH_SCALE, DEFAULT_WIDTH_SCALE)


def compute_width_factor(variance_ratio: FloatArray, width_scale: FloatArray | float) -> FloatArray:
    """Return the factor on an interval whose variance fell to `variance_ratio` of the prior's.

    A `width_scale` of 1 gives a Gaussian's factor. It takes effect in proportion to the explained variance.
    """
    return np.asarray(np.minimum(np.sqrt(variance_ratio) * width_scale ** (1 - variance_ratio), 1))


class RowKinds(NamedTuple):
    molecules: IntArray  # [rows, molecule columns]
    rows: IntArray


def classify_rows(pairs: Pairs, training_mask: BoolArray) -> RowKinds:
    """Classify by novelty. `training_mask` is [graphs, roles], for one target.

    A molecule's kind is 2 * role + is_new. A row's kind has a bit for a new molecule in each role, or if it is
    unordered, for any new molecule and for all.
    """
    roles = get_column_roles(pairs)
    is_new = ~training_mask[pairs.members, roles]
    low_bit, high_bit = (is_new[:, 0], is_new[:, 1:].any(1)) if pairs.spec.ordered else (is_new.any(1), is_new.all(1))
    return RowKinds(2 * roles + is_new, low_bit + 2 * high_bit)


class Design(NamedTuple):
    """Rows as sums of standardised offsets. The last column is the system's."""

    keys: HashArray  # [rows, molecule columns + 1]
    loadings: FloatArray  # the same shape: weight * the offset's standard deviation
    noise_variance: FloatArray  # [rows]
    inputs: HashArray  # `RowKeys.inputs`

    @classmethod
    def from_keys(cls, model: OffsetModel, keys: RowKeys, kinds: RowKinds) -> Self:
        molecule_loadings = keys.weights * np.sqrt(model.molecule_variances)[kinds.molecules]
        return cls(
            np.column_stack([keys.molecules, keys.system]),
            np.column_stack([molecule_loadings, np.sqrt(model.system_variances)[kinds.rows]]),
            np.array(model.noise_variances)[kinds.rows],
            keys.inputs,
        )

    @classmethod
    def from_parts(cls, parts: Iterable["Design"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def system(self) -> HashArray:
        return self.keys[:, -1]

    @property
    def variance(self) -> FloatArray:
        return np.asarray(np.square(self.loadings).sum(1) + self.noise_variance)

    def select_rows(self, rows: IntArray | BoolArray | slice) -> "Design":
        return Design(self.keys[rows], self.loadings[rows], self.noise_variance[rows], self.inputs[rows])


class Posterior:
    """The standardised offsets of `design`, given its rows' `residuals`."""

    def __init__(self, design: Design, residuals: FloatArray) -> None:
        from scipy.sparse.linalg import splu

        self.keys = np.unique(design.keys)
        noise_scale = np.sqrt(design.noise_variance)
        whitened = sparse.diags_array(1 / noise_scale) @ self._build_matrix(design)[0]
        root = sparse.vstack([sparse.eye_array(len(self.keys)), whitened], format="csr")
        # The precision matrix is root.T @ root. It is positive definite, so it needs no pivoting.
        # The minimum-degree ordering eliminates systems first and hub solvents last, which keeps the factor sparse.
        solver = splu((root.T @ root).tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        self.mean = solver.solve(whitened.T @ (residuals / noise_scale))
        # [offsets, at most SKETCH_WIDTH]: the covariance is factor @ factor.T.
        self.factor = np.ascontiguousarray(solver.solve((root.T @ _create_count_sketch(root.shape[0])).toarray()))

    def predict(self, design: Design) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance of a new residual of each row."""
        matrix, is_present = self._build_matrix(design)
        variance, rows = design.variance, np.flatnonzero(is_present.any(1))
        explained = np.square(design.loadings[rows]).sum(1, where=is_present[rows])
        explained -= np.square(matrix[rows] @ self.factor).sum(1)
        variance[rows] -= np.maximum(explained, 0)
        return matrix @ self.mean, variance

    def shrink_loadings(self, design: Design) -> Design:
        """Return `design` with the posterior standard deviation of each offset."""
        index, is_present = search_hashes(self.keys, design.keys)
        loadings = design.loadings.copy()
        loadings[is_present] *= np.minimum(np.linalg.norm(self.factor[index[is_present]], axis=1), 1)
        return design._replace(loadings=loadings)

    def _build_matrix(self, design: Design) -> tuple[sparse.csr_array, BoolArray]:
        """Return the [rows, self.keys] loadings, and which of `design.keys` are in `self.keys`."""
        index, is_present = search_hashes(self.keys, design.keys)
        coordinates = np.nonzero(is_present)[0], index[is_present]
        return sparse.csr_array((design.loadings[is_present], coordinates), (len(index), len(self.keys))), is_present


def fit_posterior(design: Design, residuals: FloatArray, censoring: IntArray) -> Posterior:
    """Where `censoring` is +1 or -1, the true residual is above or below the one in `residuals`.

    Such a bound becomes the Gaussian observation that has the same effect on its own row's mean and variance, given
    the exact rows: one step of expectation propagation. A bound that the row clearly satisfies has no effect.
    """
    is_bound = censoring != 0
    if not is_bound.any():
        return Posterior(design, residuals)
    bounds, sign = design.select_rows(is_bound), censoring[is_bound]
    mean, variance = np.zeros(len(sign)), bounds.variance
    if not is_bound.all():
        mean, variance = Posterior(design.select_rows(~is_bound), residuals[~is_bound]).predict(bounds)
    violation = np.clip(sign * (residuals[is_bound] - mean) / np.sqrt(variance), -10, 1000)
    shift = compute_truncated_mean(violation, erfcx)
    information = np.clip(shift * (shift - violation), MIN_BOUND_INFORMATION, 1)  # 1 - the truncated variance
    residuals, noise_variance = residuals.copy(), design.noise_variance.copy()
    residuals[is_bound] = mean + sign * np.sqrt(variance) * shift / information
    noise_variance[is_bound] += variance * (1 / information - 1)
    return Posterior(design._replace(noise_variance=noise_variance), residuals)


def to_probit(logits: FloatArray) -> FloatArray:
    """Return the standard Gaussian's quantile at each probability. A label is positive if this plus its residual is."""
    return np.asarray(-np.sign(logits) * ndtri_exp(log_expit(-np.abs(logits))))


def from_probit(probits: FloatArray) -> FloatArray:
    return np.asarray(log_ndtr(probits) - log_ndtr(-probits))


def _create_count_sketch(row_count: int) -> sparse.csr_array:
    """Return a [row_count, at most SKETCH_WIDTH] matrix S with E[S @ S.T] = I, exactly so if it is square."""
    rng = np.random.default_rng(0)
    coordinates = np.arange(row_count), rng.permutation(row_count) % SKETCH_WIDTH
    return sparse.csr_array((rng.choice([-1.0, 1.0], row_count), coordinates))
