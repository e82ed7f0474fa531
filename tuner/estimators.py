"""scikit-learn estimators. `fit` runs a whole search."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from inspect import signature
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from graphtune.datasets.io.output import deduplicate_column_names
from graphtune.errors import InputError
from graphtune.tuner import api

TARGET_COLUMN, WEIGHT_COLUMN = "target", "sample weight"
RESOURCE_OPTIONS = ("cpus_per_trial", "gpus_per_trial", "max_concurrent", "address", "quiet")


class _PairEstimator(BaseEstimator):  # type: ignore[misc]
    """`X` has two columns of SMILES or RDKit molecules, and then any conditions.

    `options` holds further keywords of `graphtune.search`. If it names the molecules' columns, as `component` does
    for mixtures, `X` is a DataFrame with those column names. With `refit`, the model learns from the test rows too.
    """

    default_space: str

    def __init__(
        self,
        space: str | None = None,
        *,
        preset: str = "auto",
        learners: Sequence[str] = (),
        trials: int | None = None,
        epochs: int | None = None,
        time_budget: str | float | None = None,
        refit: bool = True,
        random_state: int | np.random.RandomState | None = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.space = space
        self.preset = preset
        self.learners = learners
        self.trials = trials
        self.epochs = epochs
        self.time_budget = time_budget
        self.refit = refit
        self.random_state = random_state
        self.options = options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    def _merge_options(self) -> dict[str, Any]:
        """Return the parameters and `options` in one dict. An option overrides a parameter that has its default."""
        parameters, options = self.get_params(deep=False), dict(self.options or {})
        del parameters["options"]
        if "seed" in options:
            options["random_state"] = options.pop("seed")
        defaults = signature(_PairEstimator).parameters
        for name in parameters.keys() & options.keys():
            if parameters[name] not in (defaults[name].default, options[name]):
                raise InputError(
                    f"{name}={parameters[name]!r} conflicts with {options[name]!r} in options. Give only one"
                )
        merged: dict[str, Any] = parameters | options
        seed = merged.pop("random_state")
        merged["seed"] = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31))
        return merged

    def _fit_model(self, rows: Any, targets: pd.DataFrame, task: str, sample_weight: Any) -> Self:
        table, options = _to_dataframe(rows), self._merge_options()
        space, should_refit = options.pop("space") or self.default_space, options.pop("refit")
        if len(table) != len(targets):
            raise InputError(f"X has {len(table):,} rows and y has {len(targets):,}")
        self.column_names_, self.n_features_in_ = list(table.columns), table.shape[1]
        if not {"first", "second", "component"} & options.keys():
            options |= {
                "first": self.column_names_[0],
                "second": self.column_names_[1],
                "extra": self.column_names_[2:],
            }
        if sample_weight is not None:
            table, options["weight"] = table.assign(**{WEIGHT_COLUMN: np.asarray(sample_weight)}), WEIGHT_COLUMN
        with tempfile.TemporaryDirectory() as temporary_directory:
            options = {"out": Path(temporary_directory, "run"), "quiet": True, "task": task, **options}
            targets.columns = deduplicate_column_names(list(targets.columns), self.column_names_)
            data = pd.concat([table, targets], axis=1)
            run = api.search(space, data=data, target=list(targets.columns), **options)
            _warn_dropped_rows(run.read_manifest().data.left_out, len(table))
            self.summary_, model_path = run.summary, run.path
            if should_refit:
                resource_options = {name: options[name] for name in RESOURCE_OPTIONS if name in options}
                model_path = api.refit(run, Path(temporary_directory, "model"), trust_code=True, **resource_options)
            self.model_ = api.load(model_path, trust_code=True)
        return self

    def _predict_rows(self, rows: Any) -> NDArray[Any]:
        check_is_fitted(self)
        table = _to_dataframe(rows, self.column_names_)
        if missing := [column_name for column_name in self.column_names_ if column_name not in table]:
            raise InputError(f"X lacks the column {missing[0]}, which it had in fit")
        return self.model_.predict(table[self.column_names_])


class PairRegressor(RegressorMixin, _PairEstimator):  # type: ignore[misc]
    """By default in the `solvation` space. `y` may have several columns, with NaN where a value is missing."""

    default_space = "solvation"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if y is None:
            raise InputError("PairRegressor requires y to be passed, but the target y is None")
        values = np.asarray(y, float)
        targets = pd.DataFrame(values.reshape(len(values), -1))
        targets.columns = [f"{TARGET_COLUMN} {i + 1}" for i in targets] if targets.shape[1] > 1 else [TARGET_COLUMN]
        return self._fit_model(X, targets, "regression", sample_weight)

    def predict(self, X: Any) -> NDArray[Any]:
        return self._predict_rows(X)


class PairClassifier(ClassifierMixin, _PairEstimator):  # type: ignore[misc]
    """By default in the `ddi` space, where the order of a pair means nothing."""

    default_space = "ddi"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_classification_targets(labels := column_or_1d(y, warn=True))
        self.classes_, codes = np.unique(labels, return_inverse=True)
        task = "binary" if len(self.classes_) == 2 else "multiclass"
        return self._fit_model(X, pd.DataFrame({TARGET_COLUMN: codes}), task, sample_weight)

    def predict(self, X: Any) -> NDArray[Any]:
        predictions = self._predict_rows(X)
        if len(self.classes_) == 2:
            (threshold,) = self.model_.decision_thresholds.values()
            predictions = predictions > threshold
        return np.asarray(self.classes_[predictions.astype(np.int64)])

    @available_if(lambda self: len(getattr(self, "classes_", "..")) == 2)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> NDArray[Any]:
        """For two classes only."""
        positive = self._predict_rows(X)
        return np.column_stack([1 - positive, positive])


def _warn_dropped_rows(counts_by_cause: Mapping[str, int], row_count: int) -> None:
    if counts_by_cause:
        causes = "; ".join(f"{cause}: {count:,}" for cause, count in counts_by_cause.items())
        warnings.warn(f"fit dropped {sum(counts_by_cause.values()):,} of {row_count:,} rows ({causes})", stacklevel=4)


def _to_dataframe(rows: Any, column_names: Sequence[str] | None = None) -> pd.DataFrame:
    """A DataFrame keeps its column names. Other `rows` get `column_names`, or default names."""
    if isinstance(rows, pd.DataFrame) and all(isinstance(column_name, str) for column_name in rows.columns):
        table = rows.reset_index(drop=True)
    else:
        table = pd.DataFrame(np.array(rows, object))
        default_names = ["first", "second", *(f"shared condition {i + 1}" for i in range(table.shape[1] - 2))]
        table.columns = list(column_names if column_names and len(column_names) == table.shape[1] else default_names)[
            : table.shape[1]
        ]
    if table.shape[1] < 2:
        raise InputError("X needs two columns of molecules, and then any conditions")
    return table
