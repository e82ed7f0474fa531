"""Selects the shards of a resumed run, whose table may now get different features, splits or folds."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from graphtune.datasets.graphs.compatibility import get_molecule_features, get_probe_checksum, require_same_features
from graphtune.datasets.metrics import ONE_SIDED_PREFIX
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.shards import DatasetMetadata, Shards
from graphtune.errors import InputError
from graphtune.models.family import get_family
from graphtune.tuner.store.documents import RunManifest
from graphtune.tuner.store.run_directory import Run


def select_resume_shards(run: Run, stored: RunManifest, fresh: Shards, metric: str | None = None) -> Shards:
    """Return the shards of `run` if they hold the rows of `fresh`, since its weights fit their features and folds.

    A run keeps its default metric. If `metric` or an earlier start set one, a change makes it a different search.
    """
    old, new = stored.data, fresh.metadata
    if old.spec.get("transform") != new.spec.get("transform"):
        return fresh
    if old.metric not in (new.metric, new.metric.removeprefix(ONE_SIDED_PREFIX)) and (
        metric or "--metric" in stored.arguments
    ):
        return fresh
    require_same_features(old.spec, run.path)
    same_content = old.fingerprint == new.fingerprint
    if same_content and (old.spec, old.metric) == (new.spec, new.metric):
        return fresh
    same_unit = _get_holdout_unit(old) == _get_holdout_unit(new)
    try:
        stored_shards = run.read_shards()
    except InputError as error:
        same_groups = same_unit or not _has_shared_skeletons(fresh)
        if same_content and same_groups and _get_featuriser(old) == _get_featuriser(new):
            spec = new.spec if same_unit else new.spec | {"holdout_unit": _get_holdout_unit(old)}
            return replace(fresh, metadata=new.model_copy(update={"metric": old.metric, "spec": spec}))
        raise InputError(
            f"the shards of {run.path} are damaged, and the data as it is prepared now differs from them. "
            "Restore them from a copy, or choose another --out"
        ) from error
    if stored_shards.metadata.fingerprint != old.fingerprint:
        return fresh
    # A cold split drops rows that another would keep, and so does --exclude with another holdout unit.
    may_drop_rows = old.split not in ("random", "given") or ("--exclude" in stored.arguments and not same_unit)
    if same_content or _has_same_rows(stored.family, stored_shards, _drop_bounds(fresh, stored_shards), may_drop_rows):
        return stored_shards
    return fresh


def _drop_bounds(fresh: Shards, stored: Shards) -> Shards:
    """Return `fresh` without the rows that have a bound, if `stored` dropped all of those, as release 0.3.0 did."""
    if not fresh.metadata.metric.startswith(ONE_SIDED_PREFIX) or stored.metadata.metric.startswith(ONE_SIDED_PREFIX):
        return fresh
    pairs = Pairs.from_shards(fresh)
    has_bound = pairs.is_bound.reshape(len(pairs), -1).any(1)
    if not np.isin(pairs.row[has_bound], stored.tables["audit"]["row"].to_numpy()).all():
        return fresh
    exact = pairs.select_rows(np.flatnonzero(~has_bound))
    exact = replace(exact, censoring=None, weight=None if exact.weight is None else exact.weight / exact.weight.mean())
    return replace(fresh, tables=fresh.tables | exact.to_tables())


def _get_holdout_unit(metadata: DatasetMetadata) -> str:
    return str(metadata.spec.get("holdout_unit", "molecule"))


def _has_shared_skeletons(shards: Shards) -> bool:
    skeleton_ids = Pairs.from_shards(shards).get_skeleton_ids()
    return len(set(skeleton_ids)) < len(skeleton_ids)


def _get_featuriser(metadata: DatasetMetadata) -> tuple[int, str] | None:
    """Return the featuriser version and probe checksum of `metadata`, or None if it has no molecules."""
    features = get_molecule_features(metadata.spec)
    return (features.version, get_probe_checksum(features)) if features else None


def _has_same_rows(family_name: str, old: Shards, new: Shards, may_drop_rows: bool) -> bool:
    """Return whether `old` and `new` have the same molecules, targets, conditions, task and kind of split.

    With `may_drop_rows`, either may lack rows that its audit lists.
    """
    specs = old.metadata.spec, new.metadata.spec
    # Only the name of a molecule determines its graph.
    if any("features" not in spec or spec["features"].get("node_labels") is not None for spec in specs):
        return False
    if (
        old.metadata.split != new.metadata.split
        or len({(spec["task"], bool(spec.get("ordered"))) for spec in specs}) > 1
    ):
        return False
    old_rows, new_rows = _count_rows_by_identity(family_name, old), _count_rows_by_identity(family_name, new)
    if not may_drop_rows:
        return old_rows == new_rows
    return (
        all(old_rows[identity] == new_rows[identity] for identity in old_rows.keys() & new_rows.keys())
        and _is_listed_in_audit(family_name, old, old_rows.keys() - new_rows.keys(), new)
        and _is_listed_in_audit(family_name, new, new_rows.keys() - old_rows.keys(), old)
    )


def _count_rows_by_identity(family_name: str, shards: Shards) -> dict[str, Counter[tuple[str, ...]]]:
    """Count the exported rows of each example. The split is included only if it is predefined."""
    columns = get_family(family_name).export_columns(shards)
    if shards.metadata.split != "given":
        del columns["split"]
    if shards.metadata.spec.get("ordered") is False and "second" in columns:
        del columns["first"], columns["second"]
    rows: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for identity, *cells in zip(get_family(family_name).iterate_identities(shards), *columns.values(), strict=True):
        rows[identity][tuple(f"{cell:.12g}" if isinstance(cell, float) else str(cell) for cell in cells)] += 1
    return rows


def _is_listed_in_audit(family_name: str, shards: Shards, identities: set[str], other: Shards) -> bool:
    """Return whether the audit of `other` lists the source rows that `identities` have in `shards`."""
    rows = zip(
        get_family(family_name).iterate_identities(shards), shards.tables["examples"]["row"].to_pylist(), strict=True
    )
    row_numbers = {row for identity, row in rows if identity in identities and row}  # a sampled negative has row 0
    return row_numbers <= set(other.tables["audit"]["row"].to_pylist())
