"""Chemprop from PyPI, in a separate virtual environment. It trains on one core, and predicts on all."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks.measure import ALL_THREADS_ENV, Measurement, measure_process
from graphtune.datasets.sources import get_cache_directory

REQUIREMENTS = ("chemprop==2.3.1", "torch==2.16.0")


@cache
def ensure_executable() -> Path:
    """Return the path in the variable `CHEMPROP`, or else install Chemprop into the cache, once."""
    if executable := os.environ.get("CHEMPROP"):
        return Path(executable)
    environment_directory = get_cache_directory() / "chemprop"
    if not (environment_directory / "bin" / "chemprop").exists():
        subprocess.run([sys.executable, "-m", "venv", environment_directory], check=True)
        subprocess.run([environment_directory / "bin" / "pip", "install", "--quiet", *REQUIREMENTS], check=True)
    return environment_directory / "bin" / "chemprop"


def train_model(table: Path, output_path: Path, epochs: int, *options: object) -> Measurement:
    """Train the default model on `table`. The test predictions go to `output_path/model_0`."""
    columns = ("-s", "first", "second", "--target-columns", "target", "--splits-column", "split")
    schedule = ("--epochs", epochs, "--warmup-epochs", min(2, epochs // 2), "--pytorch-seed", 0)
    return measure_process(ensure_executable(), "train", "-i", table, "-o", output_path, *columns, *schedule, *options)


def predict(model_directory: Path, table: Path, output_path: Path) -> Measurement:
    flags = (
        "-i",
        table,
        "-s",
        "solute",
        "solvent",
        "--model-paths",
        model_directory / "model_0" / "best.pt",
        "-o",
        output_path,
    )
    return measure_process(ensure_executable(), "predict", *flags, **ALL_THREADS_ENV)
