"""`python -m benchmarks.releases DIRECTORY [CASE...]`: time whole searches beside another release.

DIRECTORY is a checkout of that release, after `make setup`. Each search starts with an empty cache.
"""

import argparse
import json
import re
import sys
import tempfile
from contextlib import chdir
from functools import cache
from pathlib import Path

from benchmarks.measure import ALL_THREADS_ENV, measure_process

# The trial counts are the defaults of release 0.3.0 on two cores.
CASES = {
    "startup": "--space solvation --dataset freesolv --trials 1 --epochs 1 --learners cgib",
    "freesolv": "--space solvation --dataset freesolv --trials 4",
    "combisolv": "--space solvation --dataset combisolv --trials 4",
    "chchminer": "--space ddi --dataset chchminer --trials 6",
    "demo": "--space ddi --dataset demo --trials 12",
}
DEFAULT_SUFFIX = "-default"  # after a case's name: this release chooses its own number of trials


@cache
def measure_search(python: Path, checkout: Path, flags: str, output_directory: Path) -> tuple[float, str]:
    """Return the seconds of the search, and its out-of-fold scores by novelty, as text."""
    with tempfile.TemporaryDirectory() as cache_directory, chdir(checkout):
        command = [python, "-m", "graphtune", "search", *flags.split(), "--out", output_directory]
        measurement = measure_process(
            *command, GRAPHTUNE_CACHE=cache_directory, PYTHONPATH=str(checkout), **ALL_THREADS_ENV
        )
    summary = json.loads((output_directory / "summary.json").read_text())
    return measurement.seconds, ", ".join(f"{scores[summary['metric']]:.4g}" for scores in summary["cv"].values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=lambda text: Path(text).absolute())
    parser.add_argument("cases", nargs="*", choices=[*CASES, *(name + DEFAULT_SUFFIX for name in CASES)])
    parser.add_argument("--output-directory", type=lambda text: Path(text).absolute(), help="keep the runs here")
    arguments = parser.parse_args()
    print("| Search | Other release, seconds | Out of fold | This one, seconds | Out of fold | Ratio |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        runs = arguments.output_directory or Path(temporary_directory)
        for name in arguments.cases or CASES:
            case = name.removesuffix(DEFAULT_SUFFIX)
            other_seconds, other_scores = measure_search(
                arguments.directory / ".venv/bin/python", arguments.directory, CASES[case], runs / f"{case}-other"
            )
            flags = CASES[case] if name == case else re.sub(r" --trials \d+", "", CASES[case])
            seconds, scores = measure_search(Path(sys.executable), Path(__file__).parents[1], flags, runs / name)
            cells = [name, f"{other_seconds:.0f}", other_scores, f"{seconds:.0f}", scores]
            print(f"| {' | '.join(cells)} | {other_seconds / seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
