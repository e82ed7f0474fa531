"""A finished run's uncorrected predictions for its test rows, or for development its out-of-fold rows."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

import graphtune
from graphtune.datasets.graphs.packed import BoolArray, FloatArray, IntArray
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.pairs.blend import BlendOutput
from graphtune.models.pairs.measured.correction import Correction, Observations
from graphtune.models.pairs.measured.fitting import classify_held_out_rows
from graphtune.models.pairs.measured.offsets import Design, OffsetModel
from graphtune.tuner.stages.blend_trainings import BlendTrainings
from graphtune.tuner.store.run_directory import Run


class HeldOutRows(NamedTuple):
    """The networks predict once. The corrections are then those of `--measured`, on the model's scale."""

    model: OffsetModel
    design: Design
    blend: BlendOutput
    target: FloatArray
    conditions: FloatArray
    has_new_first: BoolArray
    fold: IntArray

    def measure_rows(self, rows: IntArray) -> Correction:
        censoring = np.zeros(len(rows), np.int64)
        observations = Observations(
            self.design.select_rows(rows), self.blend.output[rows], self.target[rows], censoring
        )
        return Correction(self.model, observations)

    def predict_rows(self, rows: IntArray, correction: Correction | None = None) -> BlendOutput:
        blend = BlendOutput(self.blend.output[rows], self.blend.margin[rows])
        return correction.correct_blend(self.design.select_rows(rows), blend) if correction else blend


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("runs", metavar="RUN", type=Path, nargs="+")
    parser.add_argument(
        "--out-of-fold", action="store_true", help="use the folds' rows, to which the variances were fitted"
    )
    return parser.parse_args()


def load_held_out_rows(run_directory: Path, out_of_fold: bool = False) -> HeldOutRows:
    """Bounds are dropped."""
    run, model = Run(run_directory), graphtune.load(run_directory)
    shards, metadata = run.read_shards(), model.metadata
    if metadata.spec.task != "regression" or metadata.spec.targets or not metadata.spec.ordered:
        raise SystemExit(f"{run_directory} must have ordered pairs and one numeric target")
    (offset_model,) = metadata.offset_models
    if out_of_fold:
        trainings, trial_log = BlendTrainings(run, run.read_manifest(), shards), run.read_trial_log()
        trainings.select_settings(run.get_selected_trial(trial_log), trial_log)
        held_out = trainings.predict_out_of_fold()
        pairs, fold = held_out.pairs, held_out.fold
        blend = held_out.blend_members(metadata.calibrations)
        keys, (kinds,) = classify_held_out_rows(held_out, Pairs.from_shards(shards.drop_test_rows()))
        design, has_new_first = Design.from_keys(offset_model, keys, kinds), held_out.new_role == 0
    else:
        pairs = Pairs.from_shards(shards).select_split("test")
        outputs, design = model.ensemble.predict_outputs(pairs), model.ensemble.create_design_builder(pairs)(0)
        blend, has_new_first, fold = outputs.blend, outputs.novelty.new_role == 0, np.zeros(len(pairs), np.int64)
    rows = np.flatnonzero(~pairs.is_bound)
    blend = BlendOutput(blend.output[rows], blend.margin[rows])
    return HeldOutRows(
        offset_model,
        design.select_rows(rows),
        blend,
        pairs.target[rows],
        pairs.extra[rows],
        has_new_first[rows],
        fold[rows],
    )
