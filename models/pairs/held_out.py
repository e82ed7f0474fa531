"""Rows with the outputs of members that did not train on them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import expit

from graphtune.datasets.graphs.packed import BoolArray, FloatArray, IntArray
from graphtune.datasets.io.output import deduplicate_column_names
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.novelty import (
    KNOWN,
    NOVELTY_LEVELS,
    compute_novelty,
    compute_training_mask,
    find_unseen_rows,
    get_hardest_level,
)
from graphtune.datasets.pairs.resampling import assign_resampling_units
from graphtune.models.evaluation.censoring import clip_to_bounds
from graphtune.models.evaluation.metrics import compute_row_errors
from graphtune.models.family import EnsembleMember
from graphtune.models.pairs.blend import BlendOutput, Calibration, average_by_learner, blend_outputs
from graphtune.models.pairs.learners.config import find_pretraining_hashes
from graphtune.models.pairs.learners.contract import load_learner
from graphtune.models.pairs.learners.environments import compute_nearest_similarity

MAX_SIMILARITY_BINS, MAX_QUERY_MOLECULES, MAX_REFERENCE_MOLECULES = 6, 500, 20_000
MIN_BIN_SIZE = 20  # molecules or rows behind a point of the plot


@dataclass(frozen=True)
class HeldOutPredictions:
    """A row can occur once per fold."""

    pairs: Pairs
    fold: IntArray
    novelty: IntArray  # `Novelty.level`
    new_role: IntArray
    units: IntArray  # [rows, 2]
    similarity: FloatArray  # of each row's least familiar molecule to the training ones; NaN where it was not computed
    new_molecule_counts: IntArray  # [targets, 2]: of the molecules that were new in each role
    learners: list[str]  # of each member
    outputs: FloatArray  # [members, rows] or [members, rows, classes]
    is_unseen: BoolArray | None = None  # from `find_unseen_rows`; None if no member was pre-trained

    @classmethod
    def from_folds(cls, folds: Iterable[tuple[Pairs, Sequence[EnsembleMember[Any]]]]) -> "HeldOutPredictions":
        """Each fold is the same rows, split into `train` and `val`, with the members trained on it."""
        parts: list[tuple[Any, ...]] = []
        new_molecule_counts, unseen_masks = [], []
        for fold_index, (pairs, members) in enumerate(folds):
            rows, train, val = pairs.get_split_indices("val"), pairs.select_split("train"), pairs.select_split("val")
            outputs = [load_learner(member.config, val.spec, member.weights).predict_outputs(val) for member in members]
            training_mask = compute_training_mask(train)
            parts.append(
                (
                    rows,
                    np.full(len(rows), fold_index),
                    *compute_novelty(val, training_mask),
                    assign_resampling_units(train, val),
                    _compute_similarity(train, val),
                    np.stack(outputs, axis=1),
                )
            )
            hashes = find_pretraining_hashes(member.config for member in members)
            unseen_masks.append(find_unseen_rows(val, training_mask, hashes))
            new_molecule_counts.append(_count_new_molecules(val, training_mask))
        rows, fold, novelty, new_role, units, similarity, all_outputs = map(np.concatenate, zip(*parts, strict=True))
        return cls(
            pairs=pairs.select_rows(rows),
            fold=fold,
            novelty=novelty,
            new_role=new_role,
            units=units,
            similarity=similarity,
            new_molecule_counts=np.sum(new_molecule_counts, axis=0),
            learners=[member.config.learner for member in members],
            outputs=all_outputs.swapaxes(0, 1),
            is_unseen=None if hashes is None else np.concatenate(unseen_masks),
        )

    def split_by_target(self) -> Iterator["HeldOutPredictions"]:
        for index, (rows, pairs) in enumerate(self.pairs.iterate_targets()):
            cells = (rows, index) if self.pairs.spec.targets else (rows,)
            yield replace(
                self,
                pairs=pairs,
                fold=self.fold[rows],
                novelty=self.novelty[cells],
                new_role=self.new_role[cells],
                units=self.units[rows],
                similarity=self.similarity[rows],
                new_molecule_counts=self.new_molecule_counts[index : index + 1],
                outputs=self.outputs[:, *cells],
                is_unseen=None if self.is_unseen is None else self.is_unseen[rows],
            )

    def count_units(self, rows: IntArray) -> int:
        return len(np.unique(self.units[rows]))

    def blend_members(self, calibrations: Sequence[Calibration]) -> BlendOutput:
        return blend_outputs(calibrations, self.learners, self.outputs, self.novelty, self.new_role, self.is_unseen)

    def compute_outputs(self, calibrations: Sequence[Calibration]) -> dict[str, FloatArray]:
        """Return the output of each learner, and of the "blend"."""
        blend = self.blend_members(calibrations).output
        return average_by_learner(self.learners, self.outputs) | {"blend": blend}

    def compute_error_by_similarity(self, calibrations: Sequence[Calibration]) -> list[tuple[float, float]]:
        """Return the first target's (similarity, mean error) for equal-sized bins of new rows, and for known rows."""
        held_out = next(self.split_by_target())
        output = held_out.compute_outputs(calibrations[: len(NOVELTY_LEVELS)])["blend"]
        output = clip_to_bounds(held_out.pairs.target, output, held_out.pairs.censoring)
        errors = compute_row_errors(held_out.pairs.spec.task, held_out.pairs.target, output)
        new_rows = np.flatnonzero((held_out.novelty != KNOWN) & ~np.isnan(held_out.similarity))
        new_rows = new_rows[np.argsort(held_out.similarity[new_rows], kind="stable")]
        bin_count = min(MAX_SIMILARITY_BINS, held_out.count_units(new_rows) // MIN_BIN_SIZE)
        bins = np.array_split(new_rows, bin_count) if bin_count else []
        bins.append(np.flatnonzero(held_out.novelty == KNOWN))
        return [
            (float(held_out.similarity[rows].mean()), float(errors[rows].mean()))
            for rows in bins
            if len(rows) >= MIN_BIN_SIZE
        ]

    def to_table(self, calibrations: Sequence[Calibration]) -> pa.Table:
        """Return the content of `out_of_fold.parquet`. Targets and predictions are in the table's units."""
        spec, level_names = self.pairs.spec, np.array(NOVELTY_LEVELS)
        inputs = {name: column for name, column in self.pairs.to_columns().items() if name != "split"}
        results = {"row": self.pairs.row, "fold": self.fold, "novelty": level_names[get_hardest_level(self.novelty)]}
        for index, target_name in enumerate(spec.targets):
            results[f"novelty_{target_name}"] = level_names[self.novelty[:, index]]
        for name, output in self.compute_outputs(calibrations).items():
            if spec.classes:
                results[name] = np.array(spec.decode_labels(output.argmax(1)))
                continue
            column_names = [f"{name}_{target_name}" for target_name in spec.targets] or [name]
            values = expit(output) if spec.task == "binary" else spec.invert_transform(output)
            results |= dict(zip(column_names, values.reshape(len(values), -1).T, strict=True))
        input_names = deduplicate_column_names(list(inputs), list(results))
        return pa.table(dict(zip(input_names, inputs.values(), strict=True)) | results)


def _count_new_molecules(held_out: Pairs, training_mask: BoolArray) -> IntArray:
    """Return [targets, 2]: how many molecules `held_out` has in each role that `training_mask` lacks."""
    return np.asarray((compute_training_mask(held_out) & ~training_mask).sum(0).T)


def _compute_similarity(train: Pairs, held_out: Pairs) -> FloatArray:
    """Return `HeldOutPredictions.similarity`. Large tables are sampled, since only a plot uses it."""
    rng, similarity = np.random.default_rng(0), np.full(len(train.graphs), np.nan)
    training_ids = train.get_molecule_ids()
    similarity[training_ids] = 1
    query_ids = rng.permutation(np.setdiff1d(held_out.get_molecule_ids(), training_ids))[:MAX_QUERY_MOLECULES]
    if len(query_ids) and train.spec.features.is_molecular:
        reference_ids = rng.permutation(training_ids)[:MAX_REFERENCE_MOLECULES]
        similarity[query_ids] = compute_nearest_similarity(train.graphs, query_ids, reference_ids)
    return np.asarray(similarity[held_out.members].min(1))
