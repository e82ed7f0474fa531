"""`python -m graphtune.models.pretrained.build DIRECTORY [--exclude FILE.smi]`: pre-train on CombiSolv-QM."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.graphs.skeletons import compute_skeleton
from graphtune.datasets.io.lists import read_smiles_list
from graphtune.datasets.io.values import TRAIN, VAL
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.prepare import prepare_shards
from graphtune.errors import RunError
from graphtune.models.device import configure_worker_process, disable_triton_kernels, get_inference_device
from graphtune.models.pairs.learners.contract import get_config_class, get_learner_class
from graphtune.models.pretrained import weights
from graphtune.storage import write_atomically, write_bytes, write_json

CREDIT = "Trained on CombiSolv-QM (Vermeire and Green, 2021; CC BY 4.0; https://doi.org/10.5281/zenodo.5970538)"
MAX_VALIDATION_ROWS = 4000
PROBE_SOLUTES = ("O", "CCCCCCCC", "CCO", "CCC(C)=O", "C[N+](=O)[O-]", "Cc1ccccc1", "Oc1ccccc1", "CCN(CC)CC")
PROBE_SOLVENTS = ("CCCCCCCCO", "O", "CCCCCC", "CO", "ClC(Cl)Cl", "CS(C)=O", "Cc1ccccc1", "CCOC(C)=O")

_SCHEDULE = {
    "optimiser": "muon",
    "schedule": "cosine",
    "lr": 5e-3,
    "weight_decay": 0.1,
    "batch_size": 512,
    "epochs": 20,
}
_TOWER = {"width": 128, "dropout": 0, "huber": 0.1}
_ENCODER = {"encoder": "gin", "shared": False, "dim": 40, "layers": 3, "fragments": 2048, "radius": 0}
_HEAD = {"head": "product", "head_dim": 96, "normalise": False, "descriptors": True}
_GATE = {"symmetric": True, "beta": 1e-2, "gate_every": 6}
SETTINGS: dict[str, dict[str, Any]] = {
    "descriptors": _SCHEDULE | _TOWER,
    "fingerprint": _SCHEDULE | _TOWER | {"buckets": 2048, "radius": 1},
    "cgib": _SCHEDULE | _ENCODER | _HEAD | _GATE | {"huber": 0.05, "clip": 1},
}


def select_training_rows(pairs: Pairs, excluded_smiles: list[str]) -> Pairs:
    """Train on the rows without a skeleton of `excluded_smiles`. Validate on the others, or else on training rows."""
    featuriser = MoleculeFeaturiser()
    excluded = {compute_skeleton(featuriser.canonicalise_name(smiles)) for smiles in excluded_smiles}
    is_excluded = np.array([compute_skeleton(name) in excluded for name in pairs.names])[pairs.members].any(1)
    training_rows = np.flatnonzero(~is_excluded)
    candidates = np.flatnonzero(is_excluded) if is_excluded.any() else training_rows
    validation_rows = np.random.default_rng(0).permutation(candidates)[:MAX_VALIDATION_ROWS]
    split = np.repeat([TRAIN, VAL], [len(training_rows), len(validation_rows)])
    return replace(pairs.select_rows(np.r_[training_rows, validation_rows]), split=split)


def pretrain_learner(learner: str, settings: dict[str, Any], pairs: Pairs) -> dict[str, np.ndarray]:
    """Return the trained tensors. Matrices are rounded to float16, and the scaling keeps its precision."""
    config = get_config_class(learner)(**settings)
    trainer = get_learner_class(config).create_trainer(config, pairs, "rmse", get_inference_device(), seed=0)
    for _ in range(config.epochs):
        result = trainer.train_until_validation()
        if result.end == "diverged":
            raise RunError(f"the {learner} network diverged in epoch {result.epoch}")
        print(
            f"{learner}, epoch {result.epoch}: RMSE {result.val['rmse']:.3f}, MAE {result.val['mae']:.3f}", flush=True
        )
    tensors = safetensors.numpy.load(trainer.serialize_weights())
    return {
        name: tensor.astype(np.float16) if tensor.ndim == 2 and "scale" not in name else tensor
        for name, tensor in tensors.items()
    }


def build_weights(output_directory: Path, pairs: Pairs, settings: dict[str, dict[str, Any]] = SETTINGS) -> None:
    files, train = {}, pairs.select_split("train")
    for learner, learner_settings in settings.items():
        torch.manual_seed(0)
        files[f"{learner}.safetensors"] = pretrain_learner(learner, learner_settings, pairs)
    featuriser = MoleculeFeaturiser(descriptors=True)
    files["descriptors.safetensors"][weights.PROBES_KEY] = np.array(
        [[featuriser.build_graph(smiles).descriptors for smiles in role] for role in (PROBE_SOLUTES, PROBE_SOLVENTS)]
    )
    files[weights.MOLECULES_FILE] = {"hashes": np.unique(pairs.graphs.compute_hashes()[train.get_molecule_ids()])}
    metadata = weights.WeightsMetadata(
        credit=CREDIT, row_count=len(train), featuriser_version=pairs.spec.features.version, settings=settings
    )
    with write_atomically(output_directory) as temporary_directory:
        write_json(temporary_directory / weights.METADATA_FILE, weights.FORMAT_VERSION, metadata.model_dump())
        for name, tensors in files.items():
            write_bytes(temporary_directory / name, safetensors.numpy.save(tensors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--exclude", type=Path, help="a list of SMILES; rows with one of them are not trained on")
    arguments = parser.parse_args()
    if arguments.output_directory.exists():
        parser.error(f"{arguments.output_directory} exists. Choose a new directory")
    excluded_smiles = [smiles for smiles, _ in read_smiles_list(arguments.exclude)] if arguments.exclude else []
    pairs = Pairs.from_shards(prepare_shards(DatasetConfig(dataset="combisolv-qm", roles=("solute", "solvent"))))
    configure_worker_process(1)
    with disable_triton_kernels():
        build_weights(arguments.output_directory, select_training_rows(pairs, excluded_smiles))


if __name__ == "__main__":
    main()
