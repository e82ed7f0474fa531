"""`python -m benchmarks [SECTION...]` prints the tables of docs/speed.md. It needs GRAPHTUNE_DATA and 12 GB."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import call_in_subprocess

RATE_FUNCTIONS = {
    "training": "benchmarks.networks:measure_training_rate",
    "prediction": "benchmarks.networks:measure_prediction_rate",
    "esan_step": "benchmarks.families:measure_esan_rate",
    "extraction": "benchmarks.families:measure_extraction_rate",
    "batches": "benchmarks.batches:measure_batching_rate",
}
NETWORK_CASES = [
    ("training", "ddi", "chchminer"),
    ("training", "ddi", "zhangddi"),
    ("training", "chromophore", "absorption"),
    ("training", "solvation", "combisolv"),
    ("training", "similarity", "aids"),
    ("training", "similarity", "openssl"),
    ("prediction", "ddi", "chchminer"),
]
FAMILY_CASES = [
    ("esan_step", "node_deleted", "tox21"),
    ("esan_step", "ego_plus", "tox21"),
    ("extraction", "enclosing", "wn18rr-v1"),
    ("extraction", "enclosing", "fb237-v1"),
]
BATCH_CASES = [("solvation", "compsol", "64"), ("ddi", "chchminer", "512")]


def measure_networks() -> Iterator[str]:
    gflops, _ = call_in_subprocess("benchmarks.networks:measure_matmul_gflops")
    yield f"One core multiplies matrices at {gflops:.0f} GFLOP/s.\n"
    yield "| Work | Baseline, pairs/s | GB | graphtune, pairs/s | GB | Ratio |\n|---|---|---|---|---|---|"
    for task, space, dataset in NETWORK_CASES:
        yield _compare_rates(f"{task}, {dataset}", task, "dense", space, dataset)


def measure_families() -> Iterator[str]:
    yield "| Work | Baseline, per second | GB | graphtune, per second | GB | Ratio |\n|---|---|---|---|---|---|"
    for task, policy, dataset in FAMILY_CASES:
        yield _compare_rates(f"{task}, {policy}, {dataset}", task, "plain", policy, dataset)


def measure_batches() -> Iterator[str]:
    yield "| Work | PyG's DataLoader, pairs/s | GB | graphtune, pairs/s | GB | Ratio |\n|---|---|---|---|---|---|"
    for space, dataset, batch_size in BATCH_CASES:
        yield _compare_rates(f"batches of {batch_size}, {dataset}", "batches", "pyg", space, dataset, batch_size)


def count_stack_operations() -> Iterator[str]:
    from benchmarks.stacks import generate_table

    return generate_table()


def compare_with_chemprop() -> Iterator[str]:
    from benchmarks import commands

    yield "| Work | Chemprop, seconds | GB | graphtune, seconds | GB | Ratio |\n|---|---|---|---|---|---|"
    with tempfile.TemporaryDirectory() as directory:
        for name, *costs in commands.compare_with_chemprop(Path(directory)):
            cells = " | ".join(f"{cost.seconds:.1f} | {cost.gigabytes:.1f}" for cost in costs)
            yield f"| {name} | {cells} | {costs[0].seconds / costs[1].seconds:.1f} |"


def time_commands() -> Iterator[str]:
    from benchmarks import commands

    yield "| Command | Seconds | GB |\n|---|---|---|"
    with tempfile.TemporaryDirectory() as directory:
        for section in (commands.time_startup, commands.time_prepare, commands.time_search, commands.time_predict):
            for name, cost in section(Path(directory)):
                yield f"| {name} | {cost.seconds:.2f} | {cost.gigabytes:.2f} |"


def run_replays() -> Iterator[str]:
    from benchmarks.replays import generate_tables

    return generate_tables()


def _compare_rates(label: str, task: str, baseline: str, *arguments: str) -> str:
    """Measure `task` for the program `baseline` and for graphtune, and return the table row."""
    baseline_rate, baseline_gigabytes = call_in_subprocess(RATE_FUNCTIONS[task], baseline, *arguments)
    rate, gigabytes = call_in_subprocess(RATE_FUNCTIONS[task], "graphtune", *arguments)
    cells = f"{baseline_rate:,.1f} | {baseline_gigabytes:.1f} | {rate:,.0f} | {gigabytes:.1f}"
    return f"| {label} | {cells} | {rate / baseline_rate:.1f} |"


SECTIONS = {
    "networks": measure_networks,
    "families": measure_families,
    "batches": measure_batches,
    "chemprop": compare_with_chemprop,
    "commands": time_commands,
    "stacks": count_stack_operations,
    "replays": run_replays,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SECTIONS:
        print()
        for line in SECTIONS[name]():
            print(line, flush=True)
