"""A pair model's files: `model.json`, one weights file per member, and hashes of the training molecules."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, Field, model_validator
from scipy.special import logit

from graphtune.datasets.graphs.packed import BoolArray, FloatArray, HashArray
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.novelty import compute_training_mask
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.migrations import migrate_pair_model
from graphtune.models.family import EnsembleMember, ScoresByNovelty
from graphtune.models.pairs.blend import Calibration
from graphtune.models.pairs.learners.config import PairConfig, UserConfig, find_pretraining_hashes
from graphtune.models.pairs.learners.contract import GateChecks, get_config_class, get_learner_class
from graphtune.models.pairs.measured.keys import RowKeys, hash_measured_cells
from graphtune.models.pairs.measured.offsets import OffsetModel
from graphtune.models.prediction.saved_model import (
    ModelMetadata,
    get_weights_file_name,
    read_model,
    translate_load_errors,
)

TRAINING_HASHES_FILE = "familiar.safetensors"
TRAINING_MASK_KEY = "training_mask"  # in that file: [hashes of "molecules", roles, targets]
# Also in that file, as from `hash_measured_cells`: the inputs that were trained on, and the systems of every split.
TRAINED_INPUTS_KEY, MEASURED_SYSTEMS_KEY = "trained_inputs", "measured_systems"
PRETRAINING_HASHES_KEY = "pretraining_molecules"
EXPLAINER_FILE = "gate.safetensors"


class MemberMetadata(BaseModel):
    learner: str
    settings: dict[str, Any]
    file: str

    @classmethod
    def from_config(cls, config: PairConfig, file: str) -> "MemberMetadata":
        return cls(learner=config.learner, settings=config.model_dump(mode="json", exclude={"source"}), file=file)

    def build_config(self, files: Mapping[str, bytes]) -> PairConfig:
        """A user's network gets its source from the model's copy of its file."""
        config = get_config_class(self.learner)(**self.settings)
        if isinstance(config, UserConfig) and config.file_name:
            return config.model_copy(update={"source": files[config.file_name].decode()})
        return config


class PairMetadata(ModelMetadata):
    spec: PairSpec
    members: list[MemberMetadata]
    calibrations: list[Calibration]  # per novelty, for one target after another
    cv: dict[str, ScoresByNovelty] = Field(default_factory=dict)  # held-out scores of each learner, and of the "blend"
    cv_by_new_role: ScoresByNovelty = Field(default_factory=dict)  # of the blend
    error_by_similarity: list[tuple[float, float]] = Field(default_factory=list)
    offset_models: list[OffsetModel] = Field(default_factory=list)  # per target; none for multi-class
    folds: int = 0  # that calibrated it; with none, the validation rows did
    # Whether held-out rows had new molecules in each role: per target, or one entry for all targets.
    tested_roles_by_target: list[tuple[bool, bool]] = Field(default_factory=lambda: [(True, True)])
    has_training_hashes: bool = True
    has_training_mask: bool = False  # without one, a training molecule is known in both roles and for every target
    decision_thresholds: list[float] = Field(default_factory=list)  # per binary target, on `prediction`; empty is 0.5
    learner_thresholds: dict[str, list[float]] = Field(default_factory=dict)  # on each learner's mean logit
    logit_shift: float = 0  # from the training rows' fraction of positives to the prevalence
    prevalence: float | None = None
    explainer: MemberMetadata | None = None  # the network whose gates explain
    gates: GateChecks = (None, None)
    largest: tuple[int, int]  # atoms in training, per side
    extra_range: list[tuple[float, float]]
    seen_categories: dict[str, list[int]] = Field(default_factory=dict)
    self_pairs: bool = True  # whether training paired any molecule with itself

    @model_validator(mode="before")
    @classmethod
    def _migrate_content(cls, content: dict[str, Any]) -> dict[str, Any]:
        return migrate_pair_model(content)

    @property
    def learners(self) -> list[str]:
        """The learner of each member."""
        return [member.learner for member in self.members]

    @property
    def tested_role_mask(self) -> BoolArray:
        """`tested_roles_by_target` as [targets, 2]."""
        return np.broadcast_to(self.tested_roles_by_target, (len(self.spec.target_names), 2))

    @property
    def probability_thresholds(self) -> list[float]:
        """The decision threshold of each binary target. Empty for other tasks."""
        if self.spec.task != "binary":
            return []
        return self.decision_thresholds or [0.5] * len(self.spec.target_names)

    @property
    def logit_thresholds(self) -> list[float]:
        """`probability_thresholds` on the scale of `BlendOutput.output`, which excludes `logit_shift`."""
        return [float(logit(threshold)) - self.logit_shift for threshold in self.probability_thresholds]


def serialize_members(
    members: Sequence[EnsembleMember[Any]], train: Pairs, all_rows: Pairs
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the `PairMetadata` fields and the files for `members`, which were trained on `train`.

    `all_rows` includes the test rows. Only which of their systems were measured is stored.
    """
    file_names = [
        get_weights_file_name(index, get_learner_class(member.config).file_suffix)
        for index, member in enumerate(members)
    ]
    ids_by_side = [np.unique(train.get_side_members(side)) for side in (0, 1)]
    fields = {
        "members": [
            MemberMetadata.from_config(member.config, name) for member, name in zip(members, file_names, strict=True)
        ],
        "largest": tuple(int(train.graphs.sizes[ids].max()) for ids in ids_by_side),
        "extra_range": [_compute_range(column) for column in train.extra.T],
        "seen_categories": {
            name: np.unique(column).astype(np.int64).tolist()
            for name, column in zip(train.spec.extras, train.extra.T, strict=True)
            if name in train.spec.categories
        },
        "self_pairs": bool(train.mixture or (train.first == train.second).any()),
        "has_training_hashes": True,
        "has_training_mask": True,
    }
    files = {name: member.weights for member, name in zip(members, file_names, strict=True)}
    for config in (member.config for member in members):
        if isinstance(config, UserConfig) and config.file_name:
            files[config.file_name] = config.source.encode()
    files[TRAINING_HASHES_FILE] = _serialize_training_hashes(
        train, all_rows, find_pretraining_hashes(member.config for member in members)
    )
    return fields, files


def _serialize_training_hashes(train: Pairs, all_rows: Pairs, pretraining_hashes: HashArray | None) -> bytes:
    """Store the sorted hashes of each side's atom environments, the molecules and the rows, and the training mask."""
    molecule_ids = train.get_molecule_ids()
    hashes, hash_index = np.unique(train.graphs.select_graphs(molecule_ids).compute_hashes(), return_inverse=True)
    training_mask = np.zeros((len(hashes), 2, len(train.spec.target_names)), bool)
    np.logical_or.at(training_mask, hash_index, compute_training_mask(train)[molecule_ids])
    arrays = {"molecules": hashes.view(np.int64), TRAINING_MASK_KEY: training_mask}
    for side in (0, 1):
        graphs = train.graphs.select_graphs(np.unique(train.get_side_members(side)))
        arrays[str(side)] = np.unique(graphs.compute_colours(1)).view(np.int64)
    trained_inputs = hash_measured_cells(train, RowKeys.from_pairs(train).inputs, include_bounds=False)
    arrays[TRAINED_INPUTS_KEY] = trained_inputs.view(np.int64)
    arrays[MEASURED_SYSTEMS_KEY] = hash_measured_cells(all_rows, RowKeys.from_pairs(all_rows).system).view(np.int64)
    if pretraining_hashes is not None:
        arrays[PRETRAINING_HASHES_KEY] = pretraining_hashes.view(np.int64)
    return safetensors.numpy.save(arrays)


def _compute_range(condition_values: FloatArray) -> tuple[float, float]:
    """Return the minimum and maximum of the `condition_values` that are not missing, or zeros if all are."""
    known_values = condition_values[~np.isnan(condition_values)]
    return (known_values.min(), known_values.max()) if len(known_values) else (0, 0)


def read_pair_model(model_directory: Path) -> tuple[PairMetadata, dict[str, bytes]]:
    """Return the metadata and the files by name, without running any of the model's code."""
    with translate_load_errors(model_directory):
        content, files = read_model(model_directory)
        return PairMetadata(**content), files
