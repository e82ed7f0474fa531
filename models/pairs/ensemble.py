"""A saved model's members, their calibrated outputs for featurised rows, and the output columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphtune.datasets.graphs.packed import BoolArray, FloatArray, HashArray, IntArray, PackedGraphs
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.novelty import (
    ALL_NEW,
    NO_ROLE,
    NOVELTY_LEVELS,
    ONE_NEW,
    Novelty,
    compute_novelty,
    find_unseen_rows,
    format_role_labels,
    get_hardest_level,
)
from graphtune.errors import quote_text
from graphtune.models.pairs.blend import BlendOutput, blend_outputs, get_calibration_index
from graphtune.models.pairs.learners.contract import PairLearner
from graphtune.models.pairs.measured.keys import RowKeys
from graphtune.models.pairs.measured.offsets import Design, classify_rows
from graphtune.models.pairs.metadata import PRETRAINING_HASHES_KEY, PairMetadata
from graphtune.models.prediction.predictor import to_prediction_columns
from graphtune.models.prediction.tables import Columns

MAX_UNSEEN_FRACTION = 0.5  # of a molecule's atoms in unseen environments, above which it gets a warning
MAX_SIZE_RATIO = 1.5
UNCALIBRATED_WARNING = "not calibrated: too few held-out rows had this novelty"


class EnsembleOutputs(NamedTuple):
    members: FloatArray  # [members, pairs] or [members, pairs, classes]
    novelty: Novelty
    target_calibration_level: IntArray  # the level whose calibration applies, shaped like `novelty.level`
    blend: BlendOutput


@dataclass(frozen=True)
class Ensemble:
    """A saved model's members, and what they were trained on."""

    metadata: PairMetadata
    members: list[PairLearner]
    training_hashes: Mapping[str, HashArray]  # atom environments of each side, "0" and "1", and whole "molecules"
    training_mask: BoolArray | None = None  # [hashes of "molecules", roles, targets]

    def predict_outputs(self, pairs: Pairs) -> EnsembleOutputs:
        metadata, members = self.metadata, np.stack([member.predict_outputs(pairs) for member in self.members])
        training_mask = self._get_training_mask(pairs.graphs)
        novelty = compute_novelty(pairs, training_mask)
        is_unseen = find_unseen_rows(pairs, training_mask, self.training_hashes.get(PRETRAINING_HASHES_KEY))
        level = novelty.level
        for role, is_tested in enumerate(metadata.tested_role_mask.T):
            # Errors on new solutes do not calibrate a new solvent if no fold held out solvents.
            is_new_in_role = (novelty.level == ONE_NEW) & np.isin(novelty.new_role, (role, NO_ROLE))
            level = np.where(is_new_in_role & ~is_tested, ALL_NEW, level)
        with np.errstate(invalid="ignore"):  # a prediction that is not finite becomes an error
            blend = blend_outputs(metadata.calibrations, metadata.learners, members, level, novelty.new_role, is_unseen)
        return EnsembleOutputs(members, novelty, level, blend)

    def create_design_builder(self, pairs: Pairs) -> Callable[[int], Design]:
        """Return a function from a target's index to the `Design` of `pairs`."""
        keys, training_mask = RowKeys.from_pairs(pairs), self._get_training_mask(pairs.graphs)
        return lambda index: Design.from_keys(
            self.metadata.offset_models[index], keys, classify_rows(pairs, training_mask[..., index])
        )

    def _get_training_mask(self, graphs: PackedGraphs) -> BoolArray:
        """Return the training mask of `graphs`, as [graphs, roles, targets]."""
        hashes, molecule_hashes = graphs.compute_hashes(), self.training_hashes.get("molecules", ())
        is_trained = np.isin(hashes, molecule_hashes)
        mask = np.zeros((len(graphs), 2, len(self.metadata.spec.target_names)), bool)
        if self.training_mask is None:
            mask[is_trained] = True
        else:
            mask[is_trained] = self.training_mask[np.searchsorted(molecule_hashes, hashes[is_trained])]
        return mask

    def to_columns(self, outputs: EnsembleOutputs) -> Columns:
        """Return the predictions, and the columns of `get_novelty_columns`."""
        spec, novelty, columns = self.metadata.spec, outputs.novelty, Columns()
        level_names, role_labels = np.array(NOVELTY_LEVELS), np.array([*format_role_labels(spec.roles), ""])
        if "molecules" not in self.training_hashes:  # formats 1 and 2 do not record the training molecules
            level_names = np.full_like(level_names, "")
        for index, suffix in enumerate(_get_target_suffixes(self.metadata)):
            output, margin = (array[:, index] if spec.targets else array for array in outputs.blend)
            level, new_role = (array[:, index] if spec.targets else array for array in novelty)
            target_columns = to_prediction_columns(
                spec.task, output + self.metadata.logit_shift, margin=margin, classes=spec.classes
            )
            if spec.transform:
                with np.errstate(over="ignore"):  # a prediction that is not finite becomes an error
                    target_columns = {
                        name: spec.invert_transform(np.array(column)).tolist()
                        for name, column in target_columns.items()
                    }
            for name in {"lower", "upper"} & set(target_columns):
                target_columns[name] = np.where(np.isnan(margin), np.array(None), target_columns[name]).tolist()
            target_columns |= {"novelty": level_names[level].tolist(), "new_role": role_labels[new_role].tolist()}
            columns |= {name + suffix: column for name, column in target_columns.items()}
        return columns | {"novelty": level_names[get_hardest_level(novelty.level)].tolist()}

    def build_warnings(self, pairs: Pairs, level: IntArray) -> list[str]:
        """Return each row's warning, or an empty string. `level` is the rows' `target_calibration_level`."""
        metadata, spec, warnings = self.metadata, self.metadata.spec, [""] * len(pairs)

        def add_warning(rows: BoolArray, text: str) -> None:
            for row in np.flatnonzero(rows):
                warnings[row] = join_messages(warnings[row], text)

        is_tested = np.array([calibration.tested for calibration in metadata.calibrations])
        add_warning(
            ~is_tested[get_calibration_index(metadata.calibrations, level)].reshape(len(pairs), -1).all(1),
            f"{'no interval' if spec.task == 'regression' else 'uncalibrated'}: {UNCALIBRATED_WARNING}",
        )
        for name, (low, high), column in zip(spec.extras, metadata.extra_range, pairs.extra.T, strict=True):
            if name in spec.categories:
                add_warning(
                    ~np.isin(column, metadata.seen_categories[name]), f"{name}: this category was not seen in training"
                )
            else:
                add_warning((column < low) | (column > high), f"{name}: training covered {low:g} to {high:g} only")
        if not self.training_hashes:
            return warnings
        environment_hashes = pairs.graphs.compute_colours(1)
        outliers_by_side = [self._describe_outliers(pairs.graphs, environment_hashes, side) for side in (0, 1)]
        for column_index, ids in enumerate(pairs.members.T):
            outliers, component = outliers_by_side[min(column_index, 1)], column_index - spec.ordered
            is_present = pairs.mixture.fractions[:, component] > 0 if pairs.mixture and component >= 0 else True
            for row in np.flatnonzero(np.isin(ids, list(outliers)) & is_present):
                role = (
                    quote_text(pairs.names[ids[row]]) if pairs.mixture and component >= 0 else spec.roles[column_index]
                )
                warnings[row] = join_messages(warnings[row], f"{role}: {outliers[ids[row]]}")
        return warnings

    def _describe_outliers(self, graphs: PackedGraphs, environment_hashes: HashArray, side: int) -> dict[int, str]:
        features, largest, descriptions = self.metadata.spec.features, self.metadata.largest[side], {}
        is_unseen = ~np.isin(environment_hashes, self.training_hashes[str(side)])
        unseen_type_counts, unseen_environment_counts = np.add.reduceat(
            is_unseen, graphs.node_offsets[:-1], axis=1, dtype=np.int64
        ).tolist()
        for index, (size, type_count, environment_count) in enumerate(
            zip(graphs.sizes.tolist(), unseen_type_counts, unseen_environment_counts, strict=True)
        ):
            if size > MAX_SIZE_RATIO * largest:
                descriptions[index] = f"it has {size} atoms, and the largest in training had {largest}"
            elif type_count and features.is_molecular:
                descriptions[index] = f"{type_count} of its {size} atoms are of a kind not seen in training"
            elif environment_count > MAX_UNSEEN_FRACTION * size and not features.values:
                descriptions[index] = f"{environment_count} of its {size} atoms have neighbours not seen in training"
        return descriptions


def get_output_columns(metadata: PairMetadata) -> list[str]:
    if metadata.spec.classes:
        return ["prediction", "error", "probability", "warning", "novelty"]
    novelty_columns = [f"novelty_{name}" for name in metadata.spec.targets] if metadata.has_training_mask else []
    return [*_get_prediction_columns(metadata), "error", "warning", "novelty", *novelty_columns]


def get_numeric_columns(metadata: PairMetadata) -> set[str]:
    return {"probability"} if metadata.spec.classes else set(_get_prediction_columns(metadata))


def get_novelty_columns(metadata: PairMetadata) -> list[str]:
    """Return the names of each target's `novelty` and `new_role` columns."""
    return [name + suffix for suffix in _get_target_suffixes(metadata) for name in ("novelty", "new_role")]


def _get_prediction_columns(metadata: PairMetadata) -> list[str]:
    names = ("prediction", "lower", "upper") if metadata.spec.task == "regression" else ("prediction",)
    return [name + suffix for suffix in _get_target_suffixes(metadata) for name in names]


def _get_target_suffixes(metadata: PairMetadata) -> list[str]:
    return [f"_{name}" for name in metadata.spec.targets] or [""]


def join_messages(messages: str, message: str) -> str:
    return f"{messages}; {message}" if messages else message
