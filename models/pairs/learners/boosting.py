"""LightGBM on both molecules' descriptors, their counts of common atom environments, and the conditions."""

import base64
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import lightgbm
import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from scipy.special import erfcx

from graphtune.datasets.graphs.packed import FloatArray, HashArray, IntArray
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.mixtures import Mixtures
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.models.epochs import EpochResult
from graphtune.models.evaluation.censoring import impute_bounds
from graphtune.models.pairs.learners.config import BoostingConfig
from graphtune.models.pairs.learners.environments import build_count_matrix
from graphtune.models.pairs.scoring import compute_validation_scores
from graphtune.models.pretrained.weights import read_weights

if TYPE_CHECKING:
    from graphtune.models.pretrained.solvation_features import SolvationFeatures

MAX_ROWS = 500_000  # a larger table is sampled, which bounds the feature matrix at 700 MB
MIN_ROUNDS = 30
MAX_OUTPUTS_WITH_ALL_TREES = 3  # up to so many classes or targets get all the trees each
MODEL_SEPARATOR = "\f"  # after the text of each target's model; a pre-trained network follows in base64
MAX_BATCH_ROWS = 8192
TREES_PER_CALL = 100  # few enough to stay in the CPU's cache, which halves the time of prediction
RADIUS = 1
BOUND_NOISE_SCALE = 0.5  # in deviations of the target; more than a network's, since trees extrapolate less
ENVIRONMENT_PREFIX = "environment_"  # a feature's name holds the hash, so LightGBM's own text file stores it
OFFSET = "_minus_"  # in the name of a condition, before the value that is subtracted from it


@dataclass(frozen=True)
class BoostingLearner:
    """A `PairLearner`."""

    file_suffix: ClassVar[str] = ".txt"
    boosters: list[lightgbm.Booster]  # one per target
    solvation: "SolvationFeatures | None"

    @classmethod
    def create_trainer(cls, config: Any, pairs: Pairs, metric: str, device: str, seed: int) -> "BoostingTrainer":
        return BoostingTrainer(config, pairs, seed)

    @classmethod
    def load(cls, config: Any, spec: PairSpec, weights: bytes) -> Self:
        texts = weights.decode().split(MODEL_SEPARATOR)
        solvation = _load_solvation_features(base64.b64decode(texts.pop()), spec) if config.pretrained else None
        return cls([lightgbm.Booster(model_str=text) for text in texts], solvation)

    def predict_outputs(self, pairs: Pairs) -> FloatArray:
        names = [name for name in self.boosters[0].feature_name() if name.startswith(ENVIRONMENT_PREFIX)]
        environments = np.array([int(name.removeprefix(ENVIRONMENT_PREFIX)) for name in names], np.uint64)
        feature_names = self.boosters[0].feature_name()
        condition_names = feature_names[len(feature_names) - len(pairs.spec.extras) :]
        offsets = np.array([float(name.partition(OFFSET)[2] or 0) for name in condition_names])
        outputs = np.concatenate(
            [
                np.stack([_predict_raw_scores(booster, part) for booster in self.boosters], axis=1)
                for part in _iterate_features(pairs, environments, offsets, self.solvation)
            ]
        )
        return outputs if pairs.spec.targets else outputs[:, 0]


class BoostingTrainer:
    """A `TrialTrainer` of one epoch, in which all trees grow. It has nothing to restore or start from."""

    def __init__(self, config: BoostingConfig, pairs: Pairs, seed: int) -> None:
        self.config, self.pairs, self.seed = config, pairs, seed
        self.network_weights = read_weights(config.pretrained, "descriptors") if config.pretrained else None

    def train_until_validation(self, deadline: float = math.inf) -> EpochResult:
        start_time, config, train = time.perf_counter(), self.config, self.pairs.select_split("train")
        if len(train) > MAX_ROWS:
            train = train.select_rows(np.random.default_rng(self.seed).choice(len(train), MAX_ROWS, replace=False))
        environments = _find_common_environments(train, config.environments)
        spec = train.spec
        offsets = np.array(
            [
                0 if name in spec.categories else _compute_offset(column)
                for name, column in zip(spec.extras, train.extra.T, strict=True)
            ]
        )
        solvation = _load_solvation_features(self.network_weights, spec) if self.network_weights else None
        features = np.concatenate(list(_iterate_features(train, environments, offsets, solvation)))
        names = [f"feature_{i}" for i in range(features.shape[1])]
        names[spec.features.descriptors : spec.features.descriptors + len(environments)] = (
            f"{ENVIRONMENT_PREFIX}{colour}" for colour in environments
        )
        for index, offset in enumerate(offsets.tolist(), len(names) - len(offsets)):
            names[index] += f"{OFFSET}{offset!r}"
        categorical = [
            len(names) - len(spec.extras) + i for i, name in enumerate(spec.extras) if name in spec.categories
        ]
        # Each round grows a tree per class or target, so with many of them there are fewer and larger steps.
        rounds = min(config.trees, max(MAX_OUTPUTS_WITH_ALL_TREES * config.trees // spec.output_count, MIN_ROUNDS))
        parameters = {
            "objective": train.spec.task,
            "num_class": len(spec.classes) or 1,
            "learning_rate": min(config.lr * config.trees / rounds, max(config.lr, 0.3)),
            "num_leaves": config.leaves,
            "min_data_in_leaf": config.leaf_rows,
            "feature_fraction": config.feature_share,
            "extra_trees": True,  # random thresholds carry over to new molecules better than the best ones
            "lambda_l2": 1,
            "max_bin": 63,
            "seed": self.seed % 2**31,
            "num_threads": 1,
            "force_col_wise": True,
            "verbosity": -1,
        }
        self.boosters = []
        for rows, target_pairs in train.iterate_targets():
            # A target that this fold has no row of gets a constant.
            x, y, weight = (
                (features[rows], target_pairs.target, target_pairs.weight)
                if len(rows)
                else (features[:1], np.zeros(1), None)
            )
            offset = _compute_offset(y) if spec.task == "regression" else 0
            data = lightgbm.Dataset(x, y - offset, weight=weight, feature_name=names, categorical_feature=categorical)
            censored = {}
            if target_pairs.censoring is not None and target_pairs.censoring.any():
                objective = _build_censored_objective(y - offset, target_pairs.censoring, weight)
                censored = {"objective": objective, "feature_pre_filter": False}
            self.boosters.append(lightgbm.train(parameters | censored, data, rounds))
            _add_output_offset(self.boosters[-1], offset)
        val = self.pairs.select_split("val")
        outputs = compute_validation_scores(val, BoostingLearner(self.boosters, solvation).predict_outputs(val))
        return EpochResult(1, time.perf_counter() - start_time, config.lr, {}, outputs, "last epoch")

    def serialize_weights(self) -> bytes:
        texts = [booster.model_to_string() for booster in self.boosters]
        if self.network_weights:
            texts.append(base64.b64encode(self.network_weights).decode() + "\n")  # a truncated file lacks it
        return MODEL_SEPARATOR.join(texts).encode()

    def create_checkpoint(self) -> bytes:
        return b""

    def restore_checkpoint(self, checkpoint: bytes) -> None:
        pass

    def load_initial_weights(self, weights: bytes) -> None:
        pass


def _build_censored_objective(
    target: FloatArray, censoring: IntArray, weight: FloatArray | None
) -> Callable[[FloatArray, lightgbm.Dataset], tuple[FloatArray, FloatArray]]:
    """Return a LightGBM objective: the Tobit gradient, and the squared error's Hessian, which bounds its own."""
    noise_scale = BOUND_NOISE_SCALE * (target.std() or 1)
    hessian = np.ones(len(target)) if weight is None else weight
    return lambda output, _: (
        hessian * (output - impute_bounds(target, output, censoring, noise_scale, erfcx)),
        hessian,
    )


def _load_solvation_features(weights: bytes, spec: PairSpec) -> "SolvationFeatures":
    from graphtune.models.pretrained.solvation_features import SolvationFeatures  # imports torch

    return SolvationFeatures(weights, spec)


def _predict_raw_scores(booster: lightgbm.Booster, features: NDArray[np.float32]) -> FloatArray:
    """LightGBM passes each row through all trees before the next row, so each call gets only `TREES_PER_CALL`."""
    round_count = math.ceil(TREES_PER_CALL / booster.num_model_per_iteration())
    thread_count = 0 if "OMP_NUM_THREADS" in os.environ else cpu_count()  # 0 follows the variable, which Ray sets
    partial_scores: Iterator[Any] = (
        booster.predict(
            features, start_iteration=start, num_iteration=round_count, raw_score=True, num_threads=thread_count
        )
        for start in range(0, booster.current_iteration(), round_count)
    )
    return np.asarray(sum(partial_scores), np.float64)


def _compute_offset(values: FloatArray) -> float:
    """Return the median of the finite `values`, or 0. Subtracting it preserves their differences in float32."""
    finite_values = values[np.isfinite(values)]
    return float(np.median(finite_values)) if len(finite_values) else 0.0


def _add_output_offset(booster: lightgbm.Booster, offset: float) -> None:
    """Add `offset` to every prediction of `booster`, in the float64 leaves of its first tree."""
    for leaf in range(booster.dump_model(num_iteration=1)["tree_info"][0]["num_leaves"]):
        booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + offset)


def _find_common_environments(train: Pairs, count: int) -> HashArray:
    """The hashes of those that the most training molecules have, in ascending order."""
    graphs = train.graphs.select_graphs(train.get_molecule_ids())
    colours, column = np.unique(graphs.compute_colours(RADIUS), return_inverse=True)
    molecules = np.bincount(build_count_matrix(graphs, column, len(colours)).indices)
    return np.sort(colours[np.argsort(-molecules, kind="stable")[:count]])


def _iterate_features(
    pairs: Pairs, environments: HashArray, offsets: FloatArray, solvation: "SolvationFeatures | None"
) -> Iterator[NDArray[np.float32]]:
    """Yield for some rows at a time the features of each side, those of `solvation`, and the conditions - `offsets`."""
    colours = pairs.graphs.compute_colours(RADIUS)
    column = np.where(np.isin(colours, environments), np.searchsorted(environments, colours), -1)
    molecules = np.hstack(
        [pairs.graphs.descriptors, build_count_matrix(pairs.graphs, column, len(environments)).toarray()]
    )
    for rows in np.array_split(np.arange(len(pairs)), math.ceil(len(pairs) / MAX_BATCH_ROWS)):
        part = pairs.select_rows(rows)
        first, second = molecules[part.first], molecules[part.second]
        if part.mixture:
            sides = [first] if part.spec.ordered else []
            sides += _compute_mixture_features(part.mixture, molecules)
        elif part.spec.single:
            sides = [first]
        else:
            sides = [first, second] if part.spec.ordered else [np.minimum(first, second), np.maximum(first, second)]
        energies = [solvation.compute_features(part)] if solvation else []
        yield np.hstack([*sides, *energies, part.extra - offsets], dtype=np.float32)


def _compute_mixture_features(mixture: Mixtures, molecules: NDArray[np.float32]) -> list[NDArray[Any]]:
    """Each feature's mean and deviation over the components, and the largest share."""
    values, fractions = molecules[mixture.components].astype(np.float64), mixture.fractions[:, :, None]
    mean = (fractions * values).sum(1)
    deviation = np.sqrt((fractions * np.square(values - mean[:, None])).sum(1))
    # Rounded, since a tree could split on what the order of a sum leaves behind.
    return [feature.round(5) for feature in (mean, deviation, fractions.max(1))]
