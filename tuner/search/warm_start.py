"""`--init RUN`: starts from another run's weights, unless they were trained on this run's held-out data."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy

from graphtune.datasets.graphs.compatibility import get_molecule_features
from graphtune.datasets.shards import DatasetMetadata, Shards
from graphtune.errors import InputError, RunError
from graphtune.models.family import Family, get_family
from graphtune.search_spaces.schema import Params
from graphtune.tuner.search.training_record import SEEN_EXAMPLES_KEY, TrainingRecord
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.trial_log import Trial

INPUT_SHAPE_KEYS = ("label_sizes", "values", "edge_sizes", "node_labels")  # of a dataset spec's `features`
EXCLUDE_ADVICE = "Search it again with --exclude FILE, where FILE is this run's `prepare --export`"


@dataclass(frozen=True)
class WarmStart:
    settings: Params  # the architecture settings
    content: bytes
    checksum: str  # of the weights and their training examples
    notes: tuple[str, ...] = ()
    is_grown: bool = False  # whether the run's shards inherit the splits of the source

    @classmethod
    def from_run(cls, source: Path, family_name: str, shards: Shards, is_grown: bool = False) -> WarmStart:
        """With `is_grown`, take the weights of the winning trial, since a blend has trained on the validation rows."""
        run, family = Run(source), get_family(family_name)
        manifest = run.read_manifest()
        if manifest.family != family_name:
            raise InputError(f"--init {source} holds a model of family {manifest.family!r}, expected {family_name!r}")
        if _get_input_shape(family, manifest.data) != _get_input_shape(family, shards.metadata):
            raise InputError(f"--init {source} holds a model for other kinds of input: its input features differ")
        trial = run.get_selected_trial(run.read_trial_log())
        config = manifest.parameter_space.build_config(trial.params)
        model_weights = family.read_initial_weights(source / "model")
        uses_trial = is_grown and manifest.blend is not None
        weights = safetensors.numpy.load(_read_trial_weights(run, trial) if uses_trial else model_weights)
        hashes = dict(TrainingRecord.from_run(run, family, shards, includes_validation=not is_grown).hashes)
        checksum = hashlib.sha256(
            safetensors.numpy.save(weights | {SEEN_EXAMPLES_KEY: hashes[SEEN_EXAMPLES_KEY]})
        ).hexdigest()
        content = safetensors.numpy.save(weights | hashes)
        require_no_leakage(content, family, shards)
        return cls(
            config.model_dump(include=config.get_architecture_settings()),
            content,
            checksum,
            _compare_featurisers(manifest.data, shards.metadata),
            is_grown,
        )

    def has_seen_held_out(self, family_name: str, shards: Shards) -> bool:
        """Return whether these weights were trained on a molecule or row that `shards` holds out."""
        record = TrainingRecord.from_weights(self.content)
        return bool(
            record.find_leaked_molecules(shards).any()
            or record.count_leaked_rows(get_family(family_name).iterate_identities(shards), shards)
        )

    def describe_molecule_leak(self, shards: Shards) -> str | None:
        """Return a message if these weights may have been trained on molecules that `shards` holds out."""
        record = TrainingRecord.from_weights(self.content)
        if shards.metadata.split == "random" or not (is_leaked := record.find_leaked_molecules(shards)).any():
            return None
        if not record.has_molecules:
            return (
                "the --init run has no record of the molecules it was pre-trained on, so those held out here may not "
                "be new. Run its search command again, which adds the record"
            )
        # In an inherited split, these only accompany a held-out molecule: their training rows were removed.
        if self.is_grown and shards.metadata.split != "given":
            return None
        return (
            f"the --init run has learnt from {is_leaked.sum():,} of the {len(is_leaked):,} molecules held out here "
            f"as unseen, so the test score would be too optimistic. {EXCLUDE_ADVICE}"
        )


def require_no_leakage(initial_weights: bytes, family: Family[Any], shards: Shards) -> None:
    """Raise `InputError` if `initial_weights` were trained on an example that `shards` holds out."""
    record = TrainingRecord.from_weights(initial_weights)
    if leak_count := record.count_leaked_rows(family.iterate_identities(shards), shards):
        raise InputError(
            f"the --init run has learnt from {leak_count:,} of the examples held out here, "
            f"so the test score would be too optimistic. {EXCLUDE_ADVICE}"
        )


def _read_trial_weights(run: Run, trial: Trial) -> bytes:
    try:
        return run.checkpoints.load_weights(trial)
    except RunError as error:
        raise InputError(
            f"--init {run.path}: the weights of trial {trial.number} in {run.checkpoints.directory} are missing or "
            "damaged, and a grown table starts from them. Restore them, or leave out --init"
        ) from error


def _get_input_shape(family: Family[Any], metadata: DatasetMetadata) -> object:
    inputs = metadata.spec[family.input_spec_key]
    return [inputs.get(key) for key in INPUT_SHAPE_KEYS] if family.input_spec_key == "features" else inputs


def _compare_featurisers(source: DatasetMetadata, metadata: DatasetMetadata) -> tuple[str, ...]:
    """Return a note if `source` and `metadata` have different featuriser versions."""
    old, new = get_molecule_features(source.spec), get_molecule_features(metadata.spec)
    if not old or not new or old.version == new.version:
        return ()
    return (
        f"the --init run has featuriser version {old.version}. This run trains and predicts with version "
        f"{new.version}, which differs in some ring counts and stereo labels",
    )
