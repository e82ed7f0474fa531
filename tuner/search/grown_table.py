"""`--init RUN` on a table that has grown since RUN: the shards in which the rows of RUN keep their splits."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa

from graphtune.datasets.config import DatasetConfig, SplitKind
from graphtune.datasets.io.values import SPLITS, TRAIN
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.descriptions import describe_dataset
from graphtune.datasets.pairs.inherited_split import (
    InheritedSplit,
    TrainingMask,
    inherit_negatives,
    inherit_split,
    is_grown_from,
)
from graphtune.datasets.pairs.splitting import find_constant_split
from graphtune.datasets.prepare import prepare_shards
from graphtune.datasets.shards import Shards, compute_fingerprint
from graphtune.datasets.splits import UNUSED, format_unused_reason
from graphtune.errors import InputError
from graphtune.models.family import get_family
from graphtune.tuner.formatting import format_count
from graphtune.tuner.search.training_record import TrainingRecord
from graphtune.tuner.store.run_directory import Run


def prepare_grown_shards(source: Path, family_name: str, config: DatasetConfig, shards: Shards) -> Shards | None:
    """Return `shards`, which `config` gave, with the splits of the run in `source`.

    Return None if the data is not that run's table grown, or if the run's model has seen nothing that `shards` holds
    out. A built-in dataset keeps its own split.
    """
    run, family = Run(source), get_family(family_name)
    if config.dataset or run.read_manifest().family != family_name or "features" not in shards.metadata.spec:
        return None
    source_shards = run.read_shards()
    record = TrainingRecord.from_run(run, family, shards, includes_validation=True)
    if not record.count_leaked_rows(family.iterate_identities(shards), shards):
        return None
    # A cold split drops rows, some of which the inherited split keeps.
    is_complete = shards.metadata.split in ("random", "given")
    complete_shards = shards if is_complete else prepare_shards(replace(config, split="random"))
    pairs, source_pairs = Pairs.from_shards(complete_shards), Pairs.from_shards(source_shards)
    if not is_grown_from(pairs, source_pairs):
        return None
    split_kind = _select_split_kind(config, shards.metadata.split, source_shards.metadata.split, source)
    if split_kind != shards.metadata.split:
        shards = prepare_shards(replace(config, split=cast(SplitKind, split_kind)))
    unused_count = _count_unused_negatives(source_shards)
    pairs = inherit_negatives(pairs, source_pairs, unused_count, np.random.default_rng([config.seed, 4]))
    record = TrainingRecord.from_run(run, family, shards, includes_validation=False)
    trained = TrainingMask(record.find_trained_rows(pairs), record.find_trained_molecules(pairs))
    split = inherit_split(pairs, source_pairs, Pairs.from_shards(shards), split_kind, trained)
    return _build_shards(complete_shards, pairs, split, split_kind)


def _select_split_kind(config: DatasetConfig, split_kind: str, source_kind: str, source: Path) -> str:
    """Return `source_kind`, unless one of the two runs has a predefined split."""
    if split_kind == "given" or (source_kind == "given" and split_kind == "random"):
        return split_kind
    if source_kind == "given" or config.split not in (None, source_kind):
        raise InputError(
            f"--init {source} keeps the {source_kind} split of that run for the rows that it had, so a {split_kind} "
            f"split cannot be made. Give {'--split-column' if source_kind == 'given' else f'--split {source_kind}'}, "
            "or leave out --init"
        )
    return source_kind


def _count_unused_negatives(shards: Shards) -> int:
    """Count the sampled negatives that fit no split. The metadata counts them, and the audit does not list them."""
    reason = format_unused_reason(shards.metadata.split)
    audit_reasons: list[str] = shards.tables["audit"]["reason"].to_pylist()
    return shards.metadata.left_out.get(reason, 0) - audit_reasons.count(reason)


def _build_shards(shards: Shards, pairs: Pairs, split: InheritedSplit, split_kind: str) -> Shards:
    """Return `shards` with the rows of `pairs` that fit `split`, and with the others in the audit table."""
    is_dropped = split.codes == UNUSED
    dropped_numbers, reason = pairs.row[is_dropped], format_unused_reason(split_kind)
    note = _describe_split(pairs, split, split_kind)
    pairs = replace(pairs, split=split.codes).select_rows(np.flatnonzero(~is_dropped))
    if constant_split := find_constant_split(pairs):
        raise InputError(
            f"{shards.metadata.name}: with the splits of the --init run, the {constant_split} split would have fewer "
            "than two target values. Restore the rows that were removed, or leave out --init"
        )
    audit = shards.tables["audit"]
    if listed_numbers := set(dropped_numbers.tolist()) - {0}:  # a sampled negative has no row in the file
        entries = [entry for entry in audit.to_pylist() if entry["row"] not in listed_numbers]
        entries += [{"row": number, "action": "left out", "reason": reason} for number in listed_numbers]
        audit = pa.Table.from_pylist(entries).sort_by("row")
    metadata = shards.metadata.model_copy(
        update={
            "description": describe_dataset(pairs),
            "split": split_kind,
            "folds": False,  # any other fold would test rows that the starting weights were trained on
            "counts": dict(zip(SPLITS, np.bincount(pairs.split).tolist(), strict=True)),
            "left_out": shards.metadata.left_out | ({reason: len(dropped_numbers)} if is_dropped.any() else {}),
            "notes": [*shards.metadata.notes, note],
            "fingerprint": compute_fingerprint(shards.metadata.fingerprint, pairs.members, split.codes),
        }
    )
    return Shards(metadata, {**shards.tables, **pairs.to_tables(), "audit": audit})


def _describe_split(pairs: Pairs, split: InheritedSplit, split_kind: str) -> str:
    """Return the plan's note on where the new rows went."""
    new_codes = split.codes[split.is_new & (split.codes != UNUSED)]
    note = "the rows of the --init run keep their splits"
    if split_kind == "given":
        note = "--split-column selects the test rows, and the other rows of the --init run keep their splits"
    if not len(new_codes):
        return f"{note}, and no row is new"
    counts = ", ".join(f"{(new_codes == code).sum():,} {name}" for code, name in enumerate(SPLITS))
    note += f". {format_count(len(new_codes), 'new row')}: {counts}"
    if split_kind == "given" or (new_codes == TRAIN).all():
        return note
    if split.holds_out_new:
        return f"{note}. The table has grown enough to hold out some of them"
    group_noun = "molecule" if pairs.spec.single else "system" if pairs.mixture else "pair"
    unit_noun = {"random": group_noun, "scaffold": "scaffold"}.get(split_kind, "molecule")
    return f"{note}. A row is held out if that run held out its {unit_noun}; `graphtune refit` trains on those too"
