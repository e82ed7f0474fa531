"""The description and the notes that the plan shows for prepared rows."""

import numpy as np

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.rows import format_truncated_list
from graphtune.datasets.transforms import has_logarithmic_range
from graphtune.errors import quote_text


def describe_dataset(pairs: Pairs) -> str:
    """Return one line with the task, targets, conditions and size of `pairs`."""
    spec = pairs.spec
    tasks = {"binary": "binary classification", "multiclass": f"classification into {len(spec.classes)} classes"}
    category_counts = {name: f" ({len(categories)} categories)" for name, categories in spec.categories.items()}
    conditions = ", ".join(quote_text(name) + category_counts.get(name, "") for name in spec.extras)
    target_names = format_truncated_list([spec.format_scored_name(quote_text(name)) for name in spec.target_names])
    if spec.single and spec.targets:
        target_names = spec.format_scored_name(f"{len(spec.targets)} targets")
    task = f"{tasks.get(spec.task, spec.task)} of {target_names}{f' given {conditions}' if conditions else ''}"
    item_noun = "molecules" if spec.features.is_molecular else "graphs"
    molecule_count = len(pairs.get_molecule_ids()) if spec.single else len(pairs.names)
    if spec.single and molecule_count == len(pairs) and pairs.weight is None:
        return f"{task}; {len(pairs):,} {item_noun}"
    if spec.single:
        row_noun = "rows"
    elif spec.components:
        row_noun = f"mixtures ({', '.join(quote_text(column_name) for column_name, _ in spec.components)})"
        row_noun = f"rows of {quote_text(spec.headings[0])} in {row_noun}" if spec.ordered else row_noun
    else:
        row_noun = f"{'ordered' if spec.ordered else 'unordered'} pairs ({', '.join(map(quote_text, spec.headings))})"
    weighted = "" if pairs.weight is None else "weighted "
    return f"{task}; {len(pairs):,} {weighted}{row_noun} of {molecule_count:,} {item_noun}"


def list_notes(pairs: Pairs, metric: str, row_noun: str, conflict_count: int) -> list[str]:
    """Return the notes on `pairs`. `conflict_count` rows repeat a `row_noun` with a different target."""
    notes = [*_describe_targets(pairs, metric), *_describe_conditions(pairs), *_describe_mixtures(pairs)]
    if pairs.censoring is not None:
        notes.append(
            f"{pairs.is_bound.sum():,} values are bounds ({(pairs.censoring > 0).sum():,} with >, "
            f"{(pairs.censoring < 0).sum():,} with <), and are trained on as such; the metric is {metric}"
        )
    if not pairs.mixture and (repeat_count := len(pairs) - len(np.unique(np.sort(pairs.members), axis=0))):
        notes.append(f"{repeat_count:,} rows repeat an earlier {row_noun}; each {row_noun}'s rows stay in one split")
    if conflict_count:
        notes.append(f"{conflict_count:,} rows repeat a {row_noun} with a different target; all are kept")
    molecule_ids = pairs.get_molecule_ids()
    if variant_count := len(molecule_ids) - len(np.unique(pairs.get_skeleton_ids()[molecule_ids])):
        notes.append(f"{variant_count:,} molecules are stereoisomers or salts of another")
    return notes


def suggest_transform(pairs: Pairs) -> list[str]:
    """Return a note that suggests --transform if each target of `pairs` spans several orders of magnitude."""
    if pairs.spec.task != "regression" or pairs.spec.transform:
        return []
    if not all(len(subset) and has_logarithmic_range(subset.target) for _, subset in pairs.iterate_targets()):
        return []
    values = pairs.target[pairs.target > 0]
    return [
        f"the target spans several orders of magnitude ({values.min():.3g} to {values.max():.3g}), so its largest "
        "values dominate the error; consider --transform log10"
    ]


def _describe_targets(pairs: Pairs, metric: str) -> list[str]:
    """Describe the class balance, or the row count of each numeric target."""
    spec = pairs.spec
    subsets = [subset for _, subset in pairs.iterate_targets()]
    if spec.single and (missing_fraction := np.isnan(pairs.target).mean()):
        return [f"{missing_fraction:.0%} of the labels are missing"]
    if spec.task == "regression":
        counts = [f"{quote_text(subset.spec.target)} {len(subset):,}" for subset in subsets]
        return [f"rows with each target: {format_truncated_list(counts)}"] if spec.targets else []
    if spec.task == "multiclass":
        sizes = np.bincount(pairs.target.astype(np.int64), minlength=len(spec.classes))
        order = np.argsort(-sizes, kind="stable")
        balance = [f"{quote_text(spec.classes[i])} {sizes[i] / len(pairs):.1%}" for i in order]
    elif spec.targets:
        balance = [f"{quote_text(subset.spec.target)} {subset.target.mean():.1%} positive" for subset in subsets]
    else:
        balance = [f"{pairs.target.mean():.1%} positive"]
    return [f"class balance: {format_truncated_list(balance)}; the metric is {metric}"]


def _describe_conditions(pairs: Pairs) -> list[str]:
    missing_counts = zip(pairs.spec.extras, np.isnan(pairs.extra).sum(0), strict=True)
    return [
        f"{quote_text(name)} is missing in {count:,} rows, which are kept" for name, count in missing_counts if count
    ]


def _describe_mixtures(pairs: Pairs) -> list[str]:
    if pairs.mixture is None:
        return []
    pure_count = (pairs.mixture.fractions[:, 1] == 0).sum()
    unit = "per cent" if pairs.spec.per_cent else "fractions"
    if not any(fraction_column for _, fraction_column in pairs.spec.components):
        unit = "equal parts, since no --component names a column of shares"
    return [
        f"shares are read as {unit}; {pure_count:,} rows have one component",
        f"each of the {len(np.unique(pairs.group)):,} systems (a set of molecules) stays in one split",
    ]
