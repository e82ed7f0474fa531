"""Writing a pair model from its trained members and their predictions for held-out rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scipy.special import expit, logit

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.shards import Shards
from graphtune.models.family import EnsembleMember
from graphtune.models.pairs.fitting import fit_calibrations
from graphtune.models.pairs.held_out import HeldOutPredictions
from graphtune.models.pairs.learners.contract import GatedLearner, load_learner
from graphtune.models.pairs.measured.fitting import fit_offset_models
from graphtune.models.pairs.metadata import (
    EXPLAINER_FILE,
    MemberMetadata,
    PairMetadata,
    read_pair_model,
    serialize_members,
)
from graphtune.models.pairs.scoring import fit_thresholds, score_by_new_role, score_by_novelty, subtract_thresholds
from graphtune.models.prediction.saved_model import write_model

MAX_EXPLAINER_CANDIDATES = 3  # how many networks are tried for a working gate
MIN_NEW_MOLECULES = 3  # held out in a role, for its new molecules to count as tested


def save_model(
    model_directory: Path,
    family: str,
    shards: Shards,
    *,
    members: Sequence[EnsembleMember[Any]],
    train: Pairs,
    held_out: HeldOutPredictions,
    explainers: Sequence[EnsembleMember[Any]],
    prevalence: float | None,
    folds: int = 0,
) -> PairMetadata:
    """`members` were trained on `train`, and `explainers` on the search's training rows only."""
    fields, files = serialize_members(members, train, Pairs.from_shards(shards))
    metric = shards.metadata.metric
    calibrations = fit_calibrations(held_out, metric)
    blend = held_out.blend_members(calibrations)
    prevalence = prevalence or train.spec.listed_share
    logit_shift = logit(prevalence) - logit(train.target.mean()) if prevalence else 0
    outputs = held_out.compute_outputs(calibrations)
    thresholds = {name: fit_thresholds(held_out.pairs, output, metric) for name, output in outputs.items()}
    outputs = {name: subtract_thresholds(output, thresholds[name]) for name, output in outputs.items()}
    blend_thresholds = thresholds.pop("blend")
    metadata = PairMetadata(
        family=family,
        dataset=shards.metadata.title,
        spec=train.spec,
        calibrations=calibrations,
        cv={name: score_by_novelty(held_out.pairs, output, held_out.novelty) for name, output in outputs.items()},
        cv_by_new_role=score_by_new_role(held_out.pairs, outputs["blend"], held_out.new_role),
        error_by_similarity=held_out.compute_error_by_similarity(calibrations),
        offset_models=fit_offset_models(held_out, blend, train),
        folds=folds,
        tested_roles_by_target=(held_out.new_molecule_counts >= MIN_NEW_MOLECULES).tolist(),
        prevalence=prevalence,
        logit_shift=logit_shift,
        decision_thresholds=[expit(threshold + logit_shift) for threshold in blend_thresholds],
        learner_thresholds=thresholds,
        **fields,
    )
    for member in explainers[:MAX_EXPLAINER_CANDIDATES]:
        learner = load_learner(member.config, train.spec, member.weights)
        gates = (
            learner.check_gates(Pairs.from_shards(shards.drop_test_rows()))
            if isinstance(learner, GatedLearner)
            else [None]
        )
        if gates[0] and (gates[0]["harm"] or not metadata.explainer):
            file = next((name for name, content in files.items() if content == member.weights), EXPLAINER_FILE)
            metadata.explainer = MemberMetadata.from_config(member.config, file)
            metadata.gates = gates
            files[file] = member.weights
            if gates[0]["harm"]:
                break
    write_model(model_directory, metadata, files)
    return metadata


def save_refitted_model(
    model_directory: Path, source: Path, members: Sequence[EnsembleMember[Any]], train: Pairs
) -> None:
    """Save the model in `source` with new `members`. Its weights, calibration, thresholds and gate are kept."""
    metadata, source_files = read_pair_model(source)
    fields, files = serialize_members(members, train, train)
    metadata = metadata.model_copy(update=fields)
    if metadata.explainer:
        files[EXPLAINER_FILE] = source_files[metadata.explainer.file]
        metadata.explainer.file = EXPLAINER_FILE
    write_model(model_directory, metadata, files)
