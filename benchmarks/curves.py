"""`python -m benchmarks.curves TABLE SEED`: record the `quick` network's unpruned validation curves, lr by beta.

All seeds share one split. The first line of the output has the settings, and each further line a point's curve.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.networks import load_default_setup
from graphtune.datasets.shards import Shards
from graphtune.models.config import TrainConfig
from graphtune.models.device import configure_worker_process, disable_triton_kernels
from graphtune.models.family import get_family
from graphtune.models.stack import TrainerGroup

CURVES_DIRECTORY = Path(__file__).with_name("curves")
TABLE_SPACES = {"chchminer": "ddi", "combisolv": "solvation", "compsol": "solvation"}  # CompSol chooses no default

Curve = list[float | None]  # the score after each epoch; None where the trial diverged


def train_curves(configs: Sequence[TrainConfig], shards: Shards, seed: int, device: str) -> list[Curve]:
    """Train `configs` as one stack, and return their validation scores to 5 significant digits."""
    family, metric = get_family("cgib"), shards.metadata.metric
    trainers = {index: family.create_trainer(config, shards, device, seed) for index, config in enumerate(configs)}
    group = TrainerGroup(trainers)
    curves: list[Curve] = [[] for _ in configs]
    while trainers:
        for index, result in group.train_until_validation().items():
            curves[index].append(float(f"{result.val[metric]:.5g}") if result.val else None)
            if result.end:
                del trainers[index]
    return curves


def record_curves(table: str, seed: int, device: str, output_directory: Path) -> Path:
    space, shards = load_default_setup(TABLE_SPACES[table], table, "quick", no_pretrained=False)
    points = [params for params in space.grid_params if params["variant"] == "cgib"]
    configs = [space.build_config(params) for params in points]
    curves = train_curves(configs, shards.drop_test_rows(), seed, device)
    header = {"metric": shards.metadata.metric, "seed": seed, "device": device, "settings": space.settings}
    records = [
        {"lr": params["lr"], "beta": params["beta"], "curve": curve}
        for params, curve in zip(points, curves, strict=True)
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / f"{table}-{seed}.jsonl"
    path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in (header, *records)))
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLE_SPACES)
    parser.add_argument("seed", type=int, choices=(0, 1))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--output-directory", type=Path, default=CURVES_DIRECTORY)
    arguments = parser.parse_args()
    configure_worker_process(1)
    with disable_triton_kernels():
        print(record_curves(arguments.table, arguments.seed, arguments.device, arguments.output_directory))
