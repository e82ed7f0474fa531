"""Reads and cleans a table of pairs, mixtures or single molecules."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Self

import numpy as np

from graphtune.datasets.config import DatasetConfig, Task, Transform
from graphtune.datasets.graphs.featuriser import Featuriser
from graphtune.datasets.graphs.packed import BoolArray, FloatArray, IntArray
from graphtune.datasets.io import columns, mixture_fractions, targets, values
from graphtune.datasets.io.cells import DroppedRow, TableCells, check_dropped_fraction
from graphtune.datasets.io.compound_names import find_name_columns, select_compound_names
from graphtune.datasets.io.labels import MAX_TARGETS, Labels, apply_qualifiers, read_labels, transform_labels
from graphtune.datasets.io.tables import read_table
from graphtune.datasets.pairs.column_mapping import ColumnMapping
from graphtune.datasets.pairs.data import build_input_keys, get_mixture_sides, mask_bounds
from graphtune.datasets.pairs.mixtures import Mixtures
from graphtune.datasets.pairs.row_values import parse_condition, parse_fractions, parse_weights
from graphtune.datasets.pairs.single_molecules import infer_single_mapping, read_single_table
from graphtune.datasets.pairs.training_columns import infer_column_mapping, suggest_column_flags
from graphtune.datasets.splits import encode_rows
from graphtune.errors import InputError, quote_text

MAX_LISTED_ENTRIES = 6  # targets or classes, in the plan
MAX_SELF_PAIR_FRACTION = 0.9
MIN_LABEL_ROWS = 5  # a rarer label cannot be in every split


@dataclass(kw_only=True)
class PairRows:
    """Usable rows before they are split. The fields are as in `Pairs` and `PairSpec`."""

    featuriser: Featuriser
    names: list[str]  # distinct and sorted, so that nothing depends on spelling or row order
    first: IntArray
    second: IntArray
    target: FloatArray
    extra: FloatArray  # [rows, conditions]
    number: IntArray  # each row's number in its file; 0 for a sampled negative
    task: Task
    column_names: tuple[str, str]
    target_names: tuple[str, ...]
    extra_names: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    mixture: Mixtures | None = None
    components: mixture_fractions.ComponentColumns = ()
    per_cent: bool = False
    has_small_shares: bool = True
    units: dict[str, str] = field(default_factory=dict)
    ignored_columns: tuple[str, ...] = ()
    weight: FloatArray | None = None
    censoring: IntArray | None = None
    compound_names: dict[str, str] = field(default_factory=dict)  # by entry of `names`
    roles_named: bool = True  # False where the columns were taken left to right
    single: bool = False  # each row has one molecule, which is both `first` and `second`
    split: IntArray | None = None
    default_split: str = "random"
    group: IntArray | None = None  # set where rows with different graphs must stay in one split
    queries: bool = False  # each first item is a query, and its partners are ranked
    epoch_rows: int | None = None  # how many training rows an epoch draws, if not all
    positive_fraction: float | None = None  # with sampled negatives: positives / all possible pairs
    dropped_rows: list[DroppedRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def select_rows(self, keep: BoolArray | IntArray) -> Self:
        arrays = {name: getattr(self, name) for name in ("first", "second", "target", "extra", "number")}
        optional_names = ("split", "weight", "group", "censoring")
        arrays |= {name: getattr(self, name) for name in optional_names if getattr(self, name) is not None}
        mixture = self.mixture and self.mixture.select_rows(np.arange(len(self.first))[keep])
        return replace(self, **{name: array[keep] for name, array in arrays.items()}, mixture=mixture)

    @property
    def members(self) -> IntArray:
        """[rows, molecule columns]: the molecule ids of each row, starting with `first`. An id may repeat."""
        return np.column_stack([self.first, self.mixture.components if self.mixture else self.second])

    def get_input_keys(self, ordered: bool) -> FloatArray:
        """Return a key for each row, equal for rows with identical model inputs."""
        return build_input_keys(self.members, self.mixture, self.extra, ordered)

    def restrict_molecules(self, molecule_ids: IntArray) -> Self:
        """Return the rows with `names` reduced to `molecule_ids`, which are ascending and include all `members`."""
        mixture = self.mixture and replace(
            self.mixture, components=np.searchsorted(molecule_ids, self.mixture.components)
        )
        first, second = np.searchsorted(molecule_ids, self.first), np.searchsorted(molecule_ids, self.second)
        return replace(self, names=[self.names[i] for i in molecule_ids], first=first, second=second, mixture=mixture)


def read_pair_rows(config: DatasetConfig, featuriser: Featuriser, validate: bool = True) -> PairRows:
    """Read the rows of `config.data`, finding its columns by flag, name or content.

    With `validate`, reject a table that would train a wrong model. Built-in datasets and --exclude tables skip that.
    """
    assert config.data is not None
    is_item = columns.make_item_predicate(featuriser)
    is_single = config.examples == "graphs"
    flagged_names = [*filter(None, (config.first, config.second, *chain(*config.component)))]
    flagged_names += [*config.targets, *config.extra]
    if is_single:
        table = read_single_table(config.data, is_item, flagged_names, config.sheet)
    else:
        expected_names = [*flagged_names, *config.roles, *columns.PAIR_COLUMN_NAMES]
        table = read_table(config.data, is_item, expected_names, config.sheet)
    cells = TableCells(table)
    cells.require_rows()
    if is_single:
        mapping = infer_single_mapping(cells, config, is_item)
    else:
        mapping = infer_column_mapping(cells, config, featuriser, is_item, validate)
    if validate and not (mapping.fractions or is_single):
        is_first_blank, is_second_blank = (np.array([not text for text in cells.texts[i]]) for i in mapping.molecules)
        advice = "To keep a pure substance, write it in both columns"
        cells.drop_rows(is_first_blank != is_second_blank, "one molecule only", advice)
    relation_columns = (
        apply_qualifiers(cells, mapping.targets, mapping.extra, mapping.assigned_columns) if validate else []
    )
    task = "multiclass" if config.examples == "links" else config.task
    name_columns = find_name_columns(cells, mapping.molecules, mapping.assigned_columns) if validate else {}
    rows = parse_pair_rows(
        cells,
        featuriser,
        mapping,
        task=task,
        default_task=config.default_task,
        allow_incomplete=validate,
        transform=config.transform,
        name_columns=name_columns,
    )
    if not validate:
        return rows
    check_dropped_fraction(rows.dropped_rows, len(rows.first))
    _require_distinct_molecules(rows, cells.table.name)
    table, inputs = cells.table, rows.get_input_keys(config.ordered)
    unused = columns.list_other_columns(table, mapping.assigned_columns)
    advise = None if config.examples == "links" else partial(suggest_column_flags, cells, config, mapping, is_item)
    exact_target = mask_bounds(rows.target, rows.censoring)
    targets.require_no_hidden_condition(cells, inputs, exact_target, unused, is_item, advise)
    if rows.task == "multiclass" and not (config.task or mapping.ignored):
        if config.examples != "pairs":
            targets.require_single_label(table.name, inputs, rows.target)
        else:
            listed = _expand_label_lists(rows)
            if targets.has_several_labels(inputs := listed.get_input_keys(config.ordered), listed.target):
                rows = _convert_to_multilabel(listed, inputs)
    if name_columns:
        column_names = columns.format_column_names(table, list(name_columns.values()))
        rows.notes.append(f"the report names the molecules as in {column_names}")
    rows.notes += cells.describe_unused([*mapping.used_columns, *relation_columns, *name_columns.values()])
    return rows


def _require_distinct_molecules(rows: PairRows, table_name: str) -> None:
    self_pair_count = (rows.first == rows.second).sum()
    if not (rows.mixture or rows.single) and self_pair_count > MAX_SELF_PAIR_FRACTION * len(rows.first):
        raise InputError(
            f"{table_name}: {' and '.join(map(quote_text, rows.column_names))} hold the same molecule in "
            f"{self_pair_count:,} of {len(rows.first):,} rows, so these are not pairs. For a property of one molecule, "
            f"give --space esan --first {shlex.quote(rows.column_names[0])}"
        )


def parse_pair_rows(
    cells: TableCells,
    featuriser: Featuriser,
    mapping: ColumnMapping,
    *,
    task: Task | None,
    default_task: Task = "regression",
    allow_incomplete: bool = False,
    transform: Transform | None = None,
    name_columns: Mapping[int, int] | None = None,
) -> PairRows:
    """Parse the columns in `mapping`. A `task` of None is inferred. `name_columns` is from `find_name_columns`.

    `allow_incomplete` keeps the rows with a blank condition, or with a target that is a bound.
    """
    header = cells.table.header
    all_positive = Labels("binary", np.ones((len(cells.row_numbers), 1)), [], {})
    parsed = (
        read_labels(cells, mapping.targets, task, default_task, allow_incomplete) if mapping.targets else all_positive
    )
    if transform:
        parsed = transform_labels(cells, mapping.targets, parsed, transform)
    task, labels, classes, units, censoring = parsed
    extras = {header[column]: parse_condition(cells, column, allow_incomplete) for column in mapping.extra}
    units |= cells.find_units([column for column in mapping.extra if not extras[header[column]][1]])
    splits = None if mapping.split is None else cells.parse_column(mapping.split, values.parse_split_code)
    weight = None if mapping.weight is None else parse_weights(cells, mapping.weight)
    fractions, per_cent = parse_fractions(cells, mapping) if mapping.fractions else (None, False)
    is_read = np.ones((len(labels), len(mapping.molecules)), bool)
    if fractions is not None:
        is_read[:, -len(mapping.fractions) :] = fractions > 0
    ids, names = cells.parse_items(mapping.molecules, featuriser, is_read)
    keep = cells.usable
    members = np.nan_to_num(np.column_stack(ids)[keep]).astype(np.int64)
    mixture = (
        None if fractions is None else Mixtures.from_components(members[:, -len(mapping.fractions) :], fractions[keep])
    )
    first, second = members[:, 0], members[:, -1]
    if mixture:
        first, second = get_mixture_sides(first if mapping.has_solute else None, mixture)
    is_single = len(mapping.molecules) == 1
    target_cells = (keep, slice(None) if len(mapping.targets) > 1 else 0)
    compound_names = select_compound_names(
        (names[int(ids[mapping.molecules.index(molecule_column)][row])], cells.texts[name_column][row])
        for molecule_column, name_column in (name_columns or {}).items()
        for row in np.flatnonzero(keep & is_read[:, mapping.molecules.index(molecule_column)])
    )
    rows = PairRows(
        featuriser=featuriser,
        names=names,
        first=first,
        second=second,
        target=labels[target_cells],
        censoring=None if censoring is None else censoring[target_cells],
        compound_names=compound_names,
        extra=np.array([condition_values for condition_values, _ in extras.values()])
        .reshape(len(extras), len(keep))
        .T[keep],
        number=np.array(cells.row_numbers)[keep],
        task=task,
        column_names=(header[mapping.molecules[0]], header[mapping.molecules[0 if is_single else 1]]),
        single=is_single,
        target_names=tuple(header[column] for column in mapping.targets) or ("interaction",),
        extra_names=tuple(extras),
        categories={
            column_name: tuple(category_names) for column_name, (_, category_names) in extras.items() if category_names
        },
        classes=tuple(classes),
        mixture=mixture,
        components=mapping.get_component_columns(cells.table),
        per_cent=per_cent,
        has_small_shares=any(
            mixture_fractions.has_small_share(cells.texts[column], values.detect_decimal_mark(cells.table, column))
            for column in mapping.fractions
            if column is not None
        ),
        units=units,
        ignored_columns=tuple(header[column] for column in mapping.ignored),
        notes=[f"{quote_text(name)} is read in {unit}" for name, unit in units.items()],
        weight=None if weight is None else weight[keep],
        roles_named=mapping.roles_named,
        split=None if splits is None else splits[keep].astype(np.int64),
        dropped_rows=sorted(cells.dropped_rows),
    )
    return rows.restrict_molecules(np.unique(rows.members))


def format_truncated_list(entries: list[str]) -> str:
    more = f" and {len(entries) - MAX_LISTED_ENTRIES:,} more" if len(entries) > MAX_LISTED_ENTRIES else ""
    return ", ".join(entries[:MAX_LISTED_ENTRIES]) + more


def _expand_label_lists(rows: PairRows) -> PairRows:
    """Return one row per label, splitting each class name at semicolons and bars."""
    class_labels = [[label.strip() for label in re.split("[;|]", name) if label.strip()] for name in rows.classes]
    if all(len(labels) == 1 for labels in class_labels):
        return rows
    spelling = {label.casefold(): label for label in sorted(chain(*class_labels), reverse=True)}
    codes = {key: code for code, key in enumerate(sorted(spelling))}
    row_labels = [class_labels[int(code)] for code in rows.target]
    return replace(
        rows.select_rows(np.repeat(np.arange(len(row_labels)), list(map(len, row_labels)))),
        target=np.array([codes[label.casefold()] for labels in row_labels for label in labels], np.float64),
        classes=tuple(spelling[key] for key in codes),
    )


def _convert_to_multilabel(rows: PairRows, inputs: FloatArray) -> PairRows:
    """Return one row per distinct row of `inputs`, with a binary target per label: 1 if listed, otherwise 0."""
    input_ids = encode_rows(inputs if rows.split is None else np.column_stack([inputs, rows.split]))
    listed = np.unique(np.column_stack([input_ids, rows.target.astype(np.int64)]), axis=0)
    counts, input_count = np.bincount(listed[:, 1], minlength=len(rows.classes)), input_ids.max() + 1
    kept_labels = np.flatnonzero((counts >= MIN_LABEL_ROWS) & (counts < input_count))
    if not 2 <= len(kept_labels) <= MAX_TARGETS:
        raise InputError(
            f"column {quote_text(rows.target_names[0])} lists several labels for a pair. Between 2 and {MAX_TARGETS} "
            f"labels must each belong to {MIN_LABEL_ROWS} pairs or more and not to all, and {len(kept_labels):,} do. "
            "If each pair has one true class, give --task multiclass"
        )
    listed, target = listed[np.isin(listed[:, 1], kept_labels)], np.zeros((input_count, len(kept_labels)))
    target[listed[:, 0], np.searchsorted(kept_labels, listed[:, 1])] = 1
    notes = [
        f"{len(listed):,} labels are listed for {input_count:,} pairs. Each label is a yes-or-no target, and one that "
        "is not listed counts as no. If each pair has one true class, give --task multiclass"
    ]
    if unused := [quote_text(rows.classes[i]) for i in np.setdiff1d(np.arange(len(counts)), kept_labels)]:
        notes.append(
            f"skipped labels (on under {MIN_LABEL_ROWS} pairs, or on every pair): {format_truncated_list(unused)}"
        )
    weight = None
    if rows.weight is not None:
        weight = np.zeros(input_count)
        np.maximum.at(weight, input_ids, rows.weight)
    return replace(
        rows.select_rows(np.unique(input_ids, return_index=True)[1]),
        task="binary",
        target=target,
        target_names=tuple(rows.classes[i] for i in kept_labels),
        classes=(),
        weight=weight,
        notes=[*rows.notes, *notes],
    )
