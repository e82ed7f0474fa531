"""Builds shards from rows of pairs, mixtures or single molecules: negatives, split, features and audit."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from graphtune.datasets import catalogue, splits
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.featurising import featurise_texts
from graphtune.datasets.graphs.graph_files import GraphFile
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.graphs.packed import IntArray, PackedGraphs
from graphtune.datasets.graphs.skeletons import compute_skeleton_ids
from graphtune.datasets.io.categories import are_smiles
from graphtune.datasets.io.targets import find_conflicting_rows
from graphtune.datasets.io.values import SPLITS
from graphtune.datasets.metadata import create_shards, get_source_name, resolve_split_kind
from graphtune.datasets.metrics import ONE_SIDED_PREFIX, RARE_POSITIVE_FRACTION, resolve_metric
from graphtune.datasets.pairs.data import Pairs, mask_bounds
from graphtune.datasets.pairs.descriptions import describe_dataset, list_notes, suggest_transform
from graphtune.datasets.pairs.exclusion import exclude_pairs, find_excluded_molecules
from graphtune.datasets.pairs.negatives import add_sampled_negatives
from graphtune.datasets.pairs.rows import PairRows, read_pair_rows
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.datasets.pairs.splitting import find_constant_split, group_repeats, split_rows
from graphtune.datasets.shards import Shards, compute_fingerprint
from graphtune.errors import InputError, quote_text

MIN_SPLIT_ROWS = 2  # in each split


def build_shards(config: DatasetConfig, paths: list[Path]) -> Shards:
    if config.dataset is not None:
        return _assemble_shards(catalogue.get_dataset(config.dataset).read_rows(paths, config.seed), config)
    featuriser = GraphFile.from_file(config.graphs) if config.graphs else MoleculeFeaturiser()
    return _assemble_shards(read_pair_rows(config, featuriser), config)


def build_single_shards(config: DatasetConfig, paths: list[Path]) -> Shards:
    """Build shards with one molecule or graph per row."""
    pair_options = ["second", "component", "keep_order"]
    if config.split in ("cold", "cold-both"):
        pair_options.append("split")
    config.reject_options("the examples are not pairs", *pair_options)
    return build_shards(replace(config, ordered=False, default_task="regression"), paths)


def build_link_shards(config: DatasetConfig, paths: list[Path]) -> Shards:
    """Build shards of typed molecule pairs. The default split is `cold`."""
    config.reject_options("the examples are pairs of molecules with a type", "extra", "graphs")
    if config.task not in (None, "multiclass"):
        raise InputError("--task does not apply here: the types are classes")
    if config.get_single_target() == "none":
        raise InputError("--target must name the column of types")
    return build_shards(config if config.split or config.split_column else replace(config, split="cold"), paths)


def _assemble_shards(rows: PairRows, config: DatasetConfig) -> Shards:
    source_name = get_source_name(config)
    split_kind = resolve_split_kind(config, rows.split is not None, rows.default_split)
    rng = np.random.default_rng([config.seed, 0])
    if not rows.single:
        rows = _complete_pair_rows(rows, config, rng)
    metric = _select_metric(rows, config.metric)
    pairs = _build_pairs(rows, config, split_kind, rng)
    row_noun = "molecule" if rows.single else "mixture" if rows.mixture else "pair"
    pairs, dropped_by_reason = _drop_unused_rows(pairs, rows, config, split_kind)
    if not rows.single:
        _require_usable_splits(pairs, source_name)
    elif split := find_constant_split(pairs):
        raise InputError(
            f"{source_name}: the {split} split would have one value only. Add rows or choose another split"
        )
    if pairs.weight is not None:
        pairs = replace(pairs, weight=pairs.weight / pairs.weight.mean())
    if pairs.is_bound.any():
        _require_exact_values(pairs, source_name)
        metric = ONE_SIDED_PREFIX + metric
    else:
        pairs = replace(pairs, censoring=None)
    conflicts = find_conflicting_rows(pairs.inputs, mask_bounds(pairs.target, pairs.censoring))
    suggestions = suggest_transform(pairs) if config.dataset is None else []
    return create_shards(
        config,
        pairs.to_tables(),
        pairs.spec,
        description=describe_dataset(pairs),
        metric=metric,
        split=split_kind,
        folds=split_kind == "random" and (rows.single or rows.task == "regression"),
        example_splits=pairs.split,
        unreadable_rows=rows.dropped_rows,
        dropped_by_reason=dropped_by_reason,
        flagged_by_reason={f"its {row_noun} is listed again with another target": pairs.row[conflicts]},
        notes=[*rows.notes, *list_notes(pairs, metric, row_noun, len(conflicts)), *suggestions],
        fingerprint=_hash_pairs(pairs),
    )


def _complete_pair_rows(rows: PairRows, config: DatasetConfig, rng: np.random.Generator) -> PairRows:
    """Add negatives to a list of positives, apply `config.exclude`, and check that each target varies."""
    if rows.task == "binary" and rows.target.ndim == 1 and rows.target.all():
        rows = add_sampled_negatives(rows, rng)
    if config.exclude:
        rows = exclude_pairs(rows, config.exclude, config)
    if config.keep_order:
        rows.notes.append("the file's order of each pair is kept, which can leak the label and inflate every score")
    for target_name, column in zip(rows.target_names, np.atleast_2d(rows.target.T), strict=True):
        if len(np.unique(column[~np.isnan(column)])) < 2:
            raise InputError(
                f"{get_source_name(config)}: column {quote_text(target_name)} has one value only, "
                "so there is nothing to learn"
            )
    return rows


def _drop_unused_rows(
    pairs: Pairs, rows: PairRows, config: DatasetConfig, split_kind: str
) -> tuple[Pairs, dict[str, IntArray]]:
    """Return the rows of `pairs` that are kept, and the numbers of the others by reason."""
    group_noun = "molecule" if rows.single else "system" if rows.mixture else "pair"
    reason = f"it fits no part of the {split_kind} split"
    if split_kind == "given":
        reason = f"its {group_noun} is also in an earlier split"
    is_dropped = pairs.split == splits.UNUSED
    dropped_by_reason = {reason: pairs.row[is_dropped]}
    if rows.single and config.exclude:  # after the split, so that a published split stays as published
        is_excluded = find_excluded_molecules(rows, config.exclude)[pairs.first] & ~is_dropped
        dropped_by_reason[f"its molecule is in {config.exclude.name}"] = pairs.row[is_excluded]
        is_dropped |= is_excluded
    return pairs.select_rows(np.flatnonzero(~is_dropped)), dropped_by_reason


def _select_metric(rows: PairRows, name: str | None) -> str:
    if name is None and rows.queries:
        return "mse"
    if name is None and rows.task == "binary" and not rows.single and np.nanmean(rows.target) < RARE_POSITIVE_FRACTION:
        return "average_precision"
    return resolve_metric(name, rows.task, multi_target=len(rows.target_names) > 1)


def _get_mixture_columns(rows: PairRows | Pairs) -> list[np.ndarray]:
    """Return the component and fraction columns of `rows`, or none if they are not mixtures."""
    return [*rows.mixture.components.T, *rows.mixture.fractions.T] if rows.mixture else []


def _build_pairs(rows: PairRows, config: DatasetConfig, split_kind: str, rng: np.random.Generator) -> Pairs:
    first, second = rows.first, rows.second
    unordered = not (config.ordered or rows.queries or rows.mixture or rows.single)
    if unordered:
        first, second = np.minimum(first, second), np.maximum(first, second)
    weights = [] if rows.weight is None else [rows.weight]
    relations = [] if rows.censoring is None else list(np.atleast_2d(rows.censoring.T))
    order = np.lexsort(
        (*relations, *weights, *np.atleast_2d(rows.target.T), *rows.extra.T, *_get_mixture_columns(rows), second, first)
    )
    is_molecular = rows.featuriser.features.is_molecular
    skeleton_ids = compute_skeleton_ids(rows.names) if is_molecular else None
    split, group = split_rows(rows, config, split_kind, skeleton_ids, order)
    if unordered:
        # The file's order can leak the label, so each pair gets a random order.
        repeat_group = group_repeats(rows)
        swap = (rng.random(repeat_group.max() + 1) < 0.5)[repeat_group]
        first, second = np.where(swap, second, first), np.where(swap, first, second)
    featuriser = MoleculeFeaturiser(descriptors=True) if is_molecular else rows.featuriser
    roles = config.roles if rows.roles_named else rows.column_names
    spec = PairSpec(
        features=featuriser.features,
        task=rows.task,
        ordered=config.ordered,
        headings=rows.column_names,
        roles=("molecule", "molecule") if rows.single else roles,
        target=", ".join(rows.target_names),
        targets=rows.target_names if len(rows.target_names) > 1 else (),
        transform=config.transform,
        extras=rows.extra_names,
        categories=rows.categories,
        smiles_extras=tuple(name for name, categories in rows.categories.items() if are_smiles(categories)),
        optional_extras=tuple(compress(rows.extra_names, np.isnan(rows.extra).any(0))),
        units=rows.units,
        ignored_columns=rows.ignored_columns,
        has_small_shares=rows.has_small_shares,
        components=rows.components,
        per_cent=rows.per_cent,
        classes=rows.classes,
        queries=rows.queries,
        epoch_rows=rows.epoch_rows,
        listed_share=rows.positive_fraction,
        single=rows.single,
        holdout_unit="skeleton" if is_molecular else "molecule",
    )
    graphs = PackedGraphs.from_graphs(list(featurise_texts(featuriser, rows.names)))
    pairs = Pairs(spec, graphs, rows.names, first, second, rows.target, rows.extra, split, group, rows.number)
    return replace(
        pairs,
        mixture=rows.mixture,
        weight=rows.weight,
        skeleton_ids=skeleton_ids,
        censoring=rows.censoring,
        compound_names=[rows.compound_names.get(name, "") for name in rows.names] if rows.compound_names else None,
    ).select_rows(order)


def _require_usable_splits(pairs: Pairs, source_name: str) -> None:
    for split in SPLITS:
        split_pairs = pairs.select_split(split)
        if len(split_pairs) < MIN_SPLIT_ROWS:
            raise InputError(
                f"{source_name}: the {split} split would have {len(split_pairs)} rows. Add rows or choose another split"
            )
        target_subsets = [subset for _, subset in split_pairs.iterate_targets()]
        if small_subsets := [subset for subset in target_subsets if len(subset) < MIN_SPLIT_ROWS]:
            raise InputError(
                f"{source_name}: the {split} split would have {len(small_subsets[0])} rows with "
                f"{quote_text(small_subsets[0].spec.target)}. Add rows or leave that target out"
            )
        if pairs.spec.task == "binary" and all(len(np.unique(subset.target)) < 2 for subset in target_subsets):
            positives, negatives = ((pairs.target == label).sum() for label in (1, 0))
            raise InputError(
                f"{source_name}: the {split} split would have one class only, of {positives:,} positive and "
                f"{negatives:,} negative rows in all. Add rows or choose another split"
            )


def _require_exact_values(pairs: Pairs, source_name: str) -> None:
    """Raise `InputError` if a target has only bounds to train on, which fix neither its level nor its scale."""
    for _, train in pairs.select_split("train").iterate_targets():
        if train.is_bound.any() and len(np.unique(train.target[~train.is_bound])) < 2:
            raise InputError(
                f"{source_name}: {quote_text(train.spec.target)} has {train.is_bound.sum():,} bounds to train on, "
                "and fewer than 2 distinct exact values. Add measured values, or write the target as yes or no"
            )


def _hash_pairs(pairs: Pairs) -> str:
    spec, graphs = pairs.spec, pairs.graphs
    # Resuming compares this with a stored run's fingerprint, so the layout of each kind of row is fixed.
    if spec.single:
        schema: tuple[object, ...] = (spec.task, spec.classes, *spec.categories.values())
        arrays = [pairs.first, pairs.target, pairs.extra, pairs.split]
    else:
        schema = (spec.task, spec.ordered, spec.classes, *spec.targets, *spec.categories.values())
        arrays = [pairs.first, pairs.second, pairs.target, pairs.extra, pairs.split, *_get_mixture_columns(pairs)]
    if pairs.weight is not None:
        arrays.append(pairs.weight)
    if pairs.censoring is not None:
        arrays.append(pairs.censoring)
    if spec.transform:
        schema = (*schema, spec.transform)
    return compute_fingerprint(schema, graphs.labels, graphs.values, graphs.edges, *arrays)
