"""`python -m benchmarks.accuracy.pretraining COMMAND`: what pre-training gains on new molecules (docs/pretraining.md).

`molecules FILE` lists the molecules that the excluding weights must not see. `folds WEIGHTS DIRECTORY [TABLE...]`
trains each learner's default on one fold of three splits: from random, shipped and excluding WEIGHTS. Results are
cached in DIRECTORY. It needs GRAPHTUNE_DATA.
"""

import argparse
import json
import zlib
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

import numpy as np

from benchmarks.accuracy.peers import DATA_DIRECTORY
from graphtune.datasets.graphs.packed import BoolArray
from graphtune.datasets.graphs.skeletons import compute_skeleton
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.folds import build_fold_shards
from graphtune.datasets.pairs.novelty import KNOWN
from graphtune.datasets.shards import Shards
from graphtune.models.device import configure_worker_process
from graphtune.models.family import EnsembleMember, get_family
from graphtune.models.pairs.fitting import fit_calibrations
from graphtune.models.pairs.held_out import HeldOutPredictions
from graphtune.models.pairs.learners.config import PairConfig
from graphtune.models.pretrained.weights import read_molecule_hashes
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs

SEEDS = (0, 1, 2)
EXCLUDED_SOLVENT_PERIOD = 5  # one solvent in so many is excluded, since the tables hold nearly all of them
SOLUBILITY = {"target": "logS", "extra": "temperature"}
TABLES = {
    "freesolv": {"dataset": "freesolv"},
    "compsol": {"dataset": "compsol"},
    "combisolv": {"dataset": "combisolv"},
    "combisolu": {"dataset": "combisolu"},
    "brouwer": {"data": DATA_DIRECTORY / "activity/Brouwer_2021.csv.gz", "target": "log-gamma", "extra": "T"},
    "bigsoldb": {"data": DATA_DIRECTORY / "bigsoldb/bigsoldb_chemprop_nonaq.csv.gz", **SOLUBILITY},
}
SOLPROP = {"data": DATA_DIRECTORY / "bigsoldb/solprop_chemprop_nonaq.csv.gz", **SOLUBILITY}


def load_inputs(options: dict) -> SearchInputs:
    return SearchInputs.from_options(SearchOptions("solvation", out="no-such-run", **options))


def list_excluded_molecules() -> list[str]:
    """Return the skeletons in all tables, but for water and most other solvents of CombiSolv-QM."""
    tables = [Pairs.from_shards(load_inputs(options).shards) for options in (*TABLES.values(), SOLPROP)]
    source = Pairs.from_shards(load_inputs({"dataset": "combisolv-qm"}).shards)
    solvents = {compute_skeleton(source.names[index]) for index in np.unique(source.second)}
    retained = {name for name in solvents if zlib.crc32(name.encode()) % EXCLUDED_SOLVENT_PERIOD or name == "O"}
    return sorted({compute_skeleton(name) for table in tables for name in table.names} - retained)


def list_default_configs(inputs: SearchInputs) -> list[PairConfig]:
    manifest = inputs.resolve_manifest()
    space, start = manifest.parameter_space, inputs.space.presets[manifest.preset].start[0]
    others = [learner.parameter_space.build_config(learner.first_guess) for learner in manifest.learners.values()]
    return [space.build_config(space.find_nearest_params(start)), *others]


def train_member(config: PairConfig, fold: Shards, seed: int) -> EnsembleMember:
    config = config.model_copy(update={"validate_every": config.epochs})
    trainer = get_family(config.learner).create_trainer(config, fold, "cpu", seed)
    trainer.train_until_validation()
    return EnsembleMember(config, trainer.serialize_weights())


def find_excluded_rows(pairs: Pairs, weights_name: str) -> BoolArray:
    """Return for each `val` row whether it has new molecules, none of which `weights_name` was pre-trained on."""
    hashes = read_molecule_hashes(weights_name)
    members = pairs.select_split("val").members
    is_new = ~np.isin(members, pairs.select_split("train").members)
    return is_new.any(1) & ~(is_new & np.isin(pairs.graphs.compute_hashes(), hashes)[members]).any(1)


def measure_fold(table: str, seed: int, variant: str, excluding_weights: str) -> dict[str, float]:
    """Return each learner's MAE on the rows whose new molecules are excluded, and the blend's other scores."""
    inputs = load_inputs(TABLES[table] | {"seed": seed, "no_pretrained": variant == "random"})
    configs, fold = list_default_configs(inputs), build_fold_shards(inputs.shards, 5, seed)[0]
    if variant == "excluding":
        configs = [config.model_copy(update={"pretrained": excluding_weights}) for config in configs]
    pairs = Pairs.from_shards(fold)
    held_out = HeldOutPredictions.from_folds([(pairs, [train_member(config, fold, seed) for config in configs])])
    calibrations, target = fit_calibrations(held_out), held_out.pairs.target
    errors = {name: np.abs(output - target) for name, output in held_out.compute_outputs(calibrations).items()}
    is_excluded, is_known = find_excluded_rows(pairs, excluding_weights), held_out.novelty == KNOWN
    scores = {name: float(error[is_excluded].mean()) for name, error in errors.items()}
    if is_known.any():
        scores["blend, known"] = float(errors["blend"][is_known].mean())
    if held_out.is_unseen is not None:
        margin = replace(held_out, is_unseen=None).blend_members(calibrations).margin  # without `unseen_factor`
        is_covered = (errors["blend"] <= margin)[held_out.is_unseen]
        scores |= {"unseen rows": len(is_covered), "covered": int(is_covered.sum())}
    return scores


def print_comparison(excluding_weights: str, directory: Path, tables: list[str]) -> None:
    directory.mkdir(parents=True, exist_ok=True)

    def read_scores(table: str, variant: str) -> dict[str, float]:
        """Return the mean scores over `SEEDS`."""
        paths = {seed: directory / f"{table}-{variant}-{seed}.json" for seed in SEEDS}
        for seed, path in paths.items():
            if not path.exists():
                path.write_text(json.dumps(measure_fold(table, seed, variant, excluding_weights)))
        folds = [json.loads(path.read_text()) for path in paths.values()]
        return {name: fmean(fold[name] for fold in folds if name in fold) for name in folds[0]}

    names = ["cgib", "descriptors", "fingerprint", "boosting", "blend", "blend, known"]
    print(f"| Table | Weights | {' | '.join(names)} | Coverage of unseen molecules, before widening |")
    changes: dict[tuple[str, str], list[float]] = {}
    for table in tables:
        baseline = read_scores(table, "random")
        print(f"| {table} | random | {' | '.join(f'{baseline.get(name, np.nan):.3f}' for name in names)} | |")
        for variant in ("shipped", "excluding"):
            scores = read_scores(table, variant)
            relative = {name: scores[name] / baseline[name] - 1 for name in names if name in baseline}
            for name, change in relative.items():
                changes.setdefault((variant, name), []).append(change)
            row_count = scores["unseen rows"]
            coverage = f"{scores['covered'] / (row_count or np.nan):.0%} of {row_count * len(SEEDS):.0f} rows"
            cells = [f"{relative.get(name, np.nan):+.0%}" for name in names]
            print(f"| | {variant} | {' | '.join(cells)} | {coverage} |", flush=True)
    for variant in ("shipped", "excluding"):
        cells = [f"{median(changes.get((variant, name), [np.nan])):+.0%}" for name in names]
        print(f"| Median | {variant} | {' | '.join(cells)} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("molecules").add_argument("file", type=Path)
    folds = commands.add_parser("folds")
    folds.add_argument("weights", type=lambda text: str(Path(text).absolute()))
    folds.add_argument("directory", type=Path)
    folds.add_argument("tables", nargs="*", choices=TABLES)
    arguments = parser.parse_args()
    if arguments.command == "molecules":
        arguments.file.write_text("".join(f"{smiles}\n" for smiles in list_excluded_molecules()))
    else:
        configure_worker_process(1)
        print_comparison(arguments.weights, arguments.directory, arguments.tables or list(TABLES))


if __name__ == "__main__":
    main()
