"""Shards of graph pairs, as arrays. A side may be a mixture, and a single molecule is stored as both sides."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from graphtune.datasets.graphs.packed import BoolArray, FloatArray, IntArray, PackedGraphs
from graphtune.datasets.io.bounds import RELATION_SYMBOLS
from graphtune.datasets.io.output import deduplicate_column_names
from graphtune.datasets.io.values import SPLITS, TEST
from graphtune.datasets.pairs.mixtures import Mixtures
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.datasets.shards import Shards
from graphtune.migrations import migrate_pair_examples

UNKNOWN_CATEGORY = -1


class MixtureTerms(NamedTuple):
    """Mixtures as weighted sums of plain pairs."""

    pairs: "Pairs"
    mixture_index: IntArray  # each pair's row among the mixtures
    weight: FloatArray  # those of one mixture sum to 1


@dataclass(frozen=True)
class Pairs:
    """`first` and `second` index `graphs` and `names`. On a side that is a mixture, they are its first components."""

    spec: PairSpec
    graphs: PackedGraphs
    names: list[str]
    first: IntArray
    second: IntArray
    target: FloatArray  # [pairs], or with `spec.targets` [pairs, targets] and NaN where one is missing
    extra: FloatArray  # [pairs, extras]: numbers (NaN if missing), or indices into `spec.categories`
    split: IntArray
    group: IntArray  # equal for rows that stay in one split: those with the same molecules or skeletons
    row: IntArray  # in the source file
    mixture: Mixtures | None = None
    weight: FloatArray | None = None  # of each row in the loss; their mean is about 1
    skeleton_ids: IntArray | None = None  # [names]: the index of the first name with the same skeleton
    # With the shape of `target`: +1 if the true value is above it, -1 if below, 0 if equal. None if no cell is a bound.
    censoring: IntArray | None = None
    compound_names: list[str] | None = None  # [names]: what the table calls each molecule, or an empty string

    @classmethod
    def from_unlabelled(
        cls,
        spec: PairSpec,
        graphs: PackedGraphs,
        names: list[str],
        members: IntArray,
        fractions: FloatArray | None,
        extra: FloatArray,
        row: IntArray,
    ) -> Self:
        """Build rows to predict. `members` has a column per `spec.molecule_names`, `fractions` one per component."""
        mixture = None if fractions is None else Mixtures.from_components(members[:, -fractions.shape[1] :], fractions)
        first, second = (
            get_mixture_sides(members[:, 0] if spec.ordered else None, mixture) if mixture else members.T[[0, -1]]
        )
        target = np.full((len(row), len(spec.targets)) if spec.targets else len(row), np.nan)
        return cls(spec, graphs, names, first, second, target, extra, np.full_like(row, TEST), row, row, mixture)

    def __len__(self) -> int:
        return len(self.first)

    def select_rows(self, rows: IntArray) -> Self:
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in (*_COLUMNS, "target", "extra")},
            mixture=self.mixture and self.mixture.select_rows(rows),
            weight=None if self.weight is None else self.weight[rows],
            censoring=None if self.censoring is None else self.censoring[rows],
        )

    @property
    def is_bound(self) -> BoolArray:
        """With the shape of `target`: whether each cell is a bound, and not a measured value."""
        return np.zeros(self.target.shape, bool) if self.censoring is None else self.censoring != 0

    def select_split(self, split: str) -> Self:
        return self.select_rows(self.get_split_indices(split))

    def get_split_indices(self, split: str) -> IntArray:
        return np.flatnonzero(self.split == SPLITS.index(split))

    @property
    def members(self) -> IntArray:
        """[pairs, molecule columns]: the molecule ids of each row. An id may repeat."""
        if self.mixture is None:
            return np.column_stack([self.first] if self.spec.single else [self.first, self.second])
        return np.column_stack([self.first, self.mixture.components]) if self.spec.ordered else self.mixture.components

    @property
    def inputs(self) -> FloatArray:
        """A key for each row, equal for rows with identical model inputs."""
        return build_input_keys(self.members, self.mixture, self.extra, self.spec.ordered)

    def get_side_members(self, side: int) -> IntArray:
        """[pairs, molecule columns]: the molecules in the first role or in the second. Unordered ones have both."""
        members = self.members
        return (members[:, 1:] if side else members[:, :1]) if self.spec.ordered else members

    def get_skeleton_ids(self) -> IntArray:
        """Return `skeleton_ids`, or each molecule's own index if there are none."""
        return np.arange(len(self.graphs)) if self.skeleton_ids is None else self.skeleton_ids

    def get_molecule_ids(self) -> IntArray:
        """Return the sorted ids of the molecules in these rows."""
        return np.unique(self.members)

    @property
    def conditions(self) -> FloatArray:
        """[pairs, spec.conditions]: `extra` with a column per category. An unknown category has zeros.

        A missing number stays NaN. The last columns are a missing-value indicator for each of `spec.optional_extras`.
        """
        if not (self.spec.categories or self.spec.optional_extras):
            return self.extra
        names = (self.spec.categories.get(name) for name in self.spec.extras)
        columns = zip(self.extra.T[:, :, None], names, strict=True)
        encoded = [
            x if category_names is None else x == np.arange(len(category_names)) for x, category_names in columns
        ]
        is_missing = np.isnan(self.extra[:, [self.spec.extras.index(name) for name in self.spec.optional_extras]])
        return np.hstack([*encoded, is_missing], dtype=np.float64)

    def iterate_targets(self) -> Iterator[tuple[IntArray, Self]]:
        """Yield, for each target, the indices of the rows that have it and those rows with only that target."""
        if not self.spec.targets:
            yield np.arange(len(self)), self
        for index, name in enumerate(self.spec.targets):
            column = self.target[:, index]
            single_target = replace(
                self,
                spec=self.spec.model_copy(update={"target": name, "targets": ()}),
                target=column,
                censoring=None if self.censoring is None else self.censoring[:, index],
            )
            rows = np.flatnonzero(~np.isnan(column))
            yield rows, single_target.select_rows(rows)

    def expand_mixtures(self) -> MixtureTerms:
        """Pair the solute with each component, or else each two components, weighted by their fractions."""
        assert self.mixture is not None
        components, fractions = self.mixture.components, self.mixture.fractions
        if self.spec.ordered:
            first, second, weight = np.broadcast_to(self.first[:, None], components.shape), components, fractions
        else:
            i, j = np.triu_indices(fractions.shape[1])
            first, second, weight = (
                components[:, i],
                components[:, j],
                fractions[:, i] * fractions[:, j] * (2 - (i == j)),
            )
        row_index, term_index = np.nonzero(weight)
        pairs = replace(
            self.select_rows(row_index),
            first=first[row_index, term_index],
            second=second[row_index, term_index],
            mixture=None,
        )
        return MixtureTerms(pairs, row_index, weight[row_index, term_index])

    def to_columns(self) -> dict[str, list[Any]]:
        """Return the rows as the named columns of an export."""
        spec, names = self.spec, np.array(self.names, object)
        columns = {"first": names[self.first].tolist()} if spec.ordered or not self.mixture else {}
        if self.mixture:
            for number, (ids, fractions) in enumerate(
                zip(self.mixture.components.T, self.mixture.fractions.T, strict=True), 1
            ):
                columns[f"component_{number}"] = np.where(fractions > 0, names[ids], "").tolist()
                columns[f"share_{number}"] = fractions.tolist()
        elif not spec.single:
            columns["second"] = names[self.second].tolist()
        if not spec.targets:
            columns["target"] = spec.decode_labels(self.target)
        if self.censoring is not None:
            relation_names = [f"relation_{name}" for name in spec.targets] or ["relation"]
            for name, codes in zip(relation_names, np.atleast_2d(self.censoring.T).tolist(), strict=True):
                columns[name] = [RELATION_SYMBOLS[code] for code in codes]
        columns["split"] = [SPLITS[code] for code in self.split]
        if self.weight is not None:
            columns["weight"] = self.weight.tolist()
        named_columns = {name: spec.decode_labels(self.target[:, i]) for i, name in enumerate(spec.targets)}
        for name, cells in self.decode_conditions().items():
            named_columns[name] = [None if cell == "" else cell for cell in cells]
        return columns | dict(
            zip(deduplicate_column_names(list(named_columns), list(columns)), named_columns.values(), strict=True)
        )

    def decode_conditions(self) -> dict[str, list[Any]]:
        """Return each condition as numbers or category names, with an empty string for a missing value."""
        categories = self.spec.categories
        return {
            name: [categories[name][int(code)] for code in column]
            if name in categories
            else ["" if math.isnan(value) else value for value in column.tolist()]
            for name, column in zip(self.spec.extras, self.extra.T, strict=True)
        }

    def format_role(self, role: str, molecule_id: int) -> str:
        """Return `role`, after the molecule's name if the table gave one."""
        name = self.compound_names[molecule_id] if self.compound_names else ""
        return f"{name} ({role})" if name else role

    def iterate_identities(self) -> Iterator[str]:
        """Yield a string for each row, equal for the same molecules in any order and any dataset."""
        rows = np.sort(self.members).tolist()
        return (" ".join(self.names[i] for i in (dict.fromkeys(row) if self.mixture else row)) for row in rows)

    def to_tables(self) -> dict[str, pa.Table]:
        columns = {name: getattr(self, name) for name in _COLUMNS}
        columns |= _to_numbered_columns("target", self.target) if self.spec.targets else {"target": self.target}
        columns |= _to_numbered_columns("extra", self.extra)
        if self.mixture:
            columns |= _to_numbered_columns("component", self.mixture.components) | _to_numbered_columns(
                "share", self.mixture.fractions
            )
        if self.weight is not None:
            columns["weight"] = self.weight
        if self.censoring is not None:
            columns |= _to_numbered_columns("censoring", self.censoring.reshape(len(self), -1))
        graph_columns = {"name": self.names, **self.graphs.to_columns()}
        if self.compound_names:
            graph_columns["compound_name"] = self.compound_names
        if self.spec.holdout_unit == "skeleton":
            graph_columns["skeleton"] = self.get_skeleton_ids()
        return {"graphs": pa.table(graph_columns), "examples": pa.table(columns)}

    @classmethod
    def from_shards(cls, shards: Shards) -> Self:
        spec, graphs = PairSpec(**shards.metadata.spec), shards.tables["graphs"]
        examples = migrate_pair_examples(shards.tables["examples"])

        def read_matrix(name: str, columns: int) -> np.ndarray:
            return (
                np.array([examples[f"{name}_{i}"].to_numpy() for i in range(columns)]).reshape(columns, len(examples)).T
            )

        component_count = len(spec.components)
        target = read_matrix("target", len(spec.targets)) if spec.targets else examples["target"].to_numpy()
        censoring = None
        if "censoring_0" in examples.column_names:
            censoring = read_matrix("censoring", len(spec.target_names)).reshape(target.shape)
        return cls(
            spec,
            PackedGraphs.from_table(graphs),
            graphs["name"].to_pylist(),
            target=target,
            censoring=censoring,
            compound_names=graphs["compound_name"].to_pylist() if "compound_name" in graphs.column_names else None,
            extra=read_matrix("extra", len(spec.extras)),
            mixture=Mixtures(read_matrix("component", component_count), read_matrix("share", component_count))
            if component_count
            else None,
            weight=examples["weight"].to_numpy() if "weight" in examples.column_names else None,
            skeleton_ids=graphs["skeleton"].to_numpy() if spec.holdout_unit == "skeleton" else None,
            **{name: examples[name].to_numpy() for name in _COLUMNS},
        )


def mask_bounds(target: FloatArray, censoring: IntArray | None) -> FloatArray:
    """Return `target` with NaN in place of each bound."""
    return target if censoring is None else np.where(censoring == 0, target, np.nan)


def build_input_keys(members: IntArray, mixture: Mixtures | None, extra: FloatArray, ordered: bool) -> FloatArray:
    """Return the molecules, fractions and conditions of each row in canonical form."""
    extra = np.where(np.isnan(extra), np.inf, extra)  # so that two missing values compare equal
    if mixture:
        return np.column_stack([members, mixture.fractions, extra])
    return np.column_stack([members if ordered else np.sort(members), extra])


def get_mixture_sides(solute: IntArray | None, mixture: Mixtures) -> tuple[IntArray, IntArray]:
    """`Pairs.first` and `Pairs.second` for mixtures that are the solvent of `solute`, or else the whole row."""
    components = mixture.components
    return (components[:, 0], components[:, 1]) if solute is None else (solute, components[:, 0])


def _to_numbered_columns(name: str, matrix: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{name}_{i}": column for i, column in enumerate(matrix.T)}


_COLUMNS = ("first", "second", "split", "group", "row")
