"""The schema of a table of pairs, mixtures or single molecules."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, model_validator

from graphtune.datasets import transforms
from graphtune.datasets.config import Task, Transform
from graphtune.datasets.graphs.featuriser import FeatureSpec
from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.migrations import migrate_pair_spec


class PairSpec(BaseModel, frozen=True):
    """The schema of the rows and targets, stored with shards and saved models."""

    features: FeatureSpec
    task: Task
    ordered: bool  # with `components`: True if they are the solvent of the first molecule, False if the whole row
    headings: tuple[str, str]
    roles: tuple[str, str]
    target: str  # with several targets, all their names
    targets: tuple[str, ...] = ()  # only if there are several: all numbers, or all yes-or-no
    transform: Transform | None = None  # of each target; `Pairs.target` and learner outputs have its scale
    extras: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = {}  # the names of each of the `extras` that is not a number
    smiles_extras: tuple[str, ...] = ()  # those of the `categories` that are compared as molecules
    optional_extras: tuple[str, ...] = ()  # the numeric `extras` that had blank cells, which are NaN
    units: dict[str, str] | None = None  # of the targets and `extras` whose cells had one; None if not recorded
    ignored_columns: tuple[str, ...] = ()  # the names given to --ignore
    components: tuple[tuple[str, str | None], ...] = ()  # the molecule and fraction column names of a mixture
    per_cent: bool = False  # whether the table's fractions were in per cent
    has_small_shares: bool = True  # False if no fraction in the table was a bare number in (0, 1]
    classes: tuple[str, ...] = ()
    queries: bool = False
    epoch_rows: int | None = None
    listed_share: float | None = None  # with sampled negatives: positives / all possible pairs
    single: bool = False  # whether a row has one molecule, which is both `Pairs.first` and `Pairs.second`
    # What splits, folds and resampling keep together. Shards up to release 0.3.0 have the default.
    holdout_unit: Literal["molecule", "skeleton"] = "molecule"

    @model_validator(mode="before")
    @classmethod
    def _migrate_content(cls, spec: Any) -> Any:
        return migrate_pair_spec(spec)

    @property
    def target_names(self) -> tuple[str, ...]:
        return self.targets or (self.target,)

    @property
    def output_count(self) -> int:
        """The number of learner outputs per row."""
        return len(self.classes or self.target_names)

    @property
    def condition_count(self) -> int:
        """The width of `Pairs.conditions`."""
        widths = (len(self.categories[name]) if name in self.categories else 1 for name in self.extras)
        return sum(widths) + len(self.optional_extras)

    def apply_transform(self, values: FloatArray) -> FloatArray:
        """Return `values`, in the table's units, on the model's scale. A value outside the domain becomes NaN."""
        return transforms.apply_transform(self.transform, values)

    def invert_transform(self, values: FloatArray) -> FloatArray:
        """Return `values`, on the model's scale, in the table's units."""
        return transforms.invert_transform(self.transform, values)

    def format_scored_name(self, target_name: str | None = None) -> str:
        """Return `target_name`, by default `target`, with the transform, such as `log10(IC50)`."""
        return transforms.format_transformed_name(self.transform, target_name or self.target)

    def get_unit(self, column_name: str) -> str | None:
        """Return the unit in the training cells of `column_name`: empty if they had none, None if not recorded."""
        return None if self.units is None else self.units.get(column_name, "")

    @property
    def molecule_names(self) -> tuple[str, ...]:
        """The names of the columns of `Pairs.members`, for messages."""
        if not self.components:
            return self.roles[:1] if self.single else self.roles
        components = tuple(heading for heading, _ in self.components)
        return (self.roles[0], *components) if self.ordered else components

    def decode_labels(self, target: FloatArray | IntArray) -> list[Any]:
        """Return `target` as numbers in the table's units, 0 and 1, or class names, with None for a missing value."""
        if self.task == "multiclass":
            return [self.classes[int(code)] for code in target]
        known = ~np.isnan(target)
        if self.transform:
            target = transforms.restore_table_values(self.transform, target.astype(np.float64))
        values = np.where(known, target, 0).astype(np.int64) if self.task == "binary" else target
        return list((values if known.all() else np.where(known, values.astype(object), np.array(None))).tolist())
