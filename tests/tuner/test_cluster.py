"""Searches on several Ray nodes, and the faults that they must survive."""

import io
import itertools
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import redirect_stderr, suppress
from functools import partial
from unittest.mock import patch

import psutil
import pytest
import torch

import graphtune
from graphtune.models.cgib.family import CgibFamily
from graphtune.registry import FAMILIES
from graphtune.tuner.cli.commands import main
from graphtune.tuner.cluster.launch_monitor import NodeFailures
from graphtune.tuner.cluster.runtime import RayRuntime
from graphtune.tuner.reporting.progress import ProgressReporter
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs
from graphtune.tuner.stages.search import run_search
from graphtune.tuner.store.run_directory import Run
from tests.samples import make_custom_network_space, read_csv, write_csv
from tests.tuner.isolated import run_isolated
from tests.tuner.processes import (
    TINY_MODEL_FLAGS,
    UNBLENDED_SPACE,
    SearchProcess,
    filter_events,
    read_curves,
    read_log_records,
    wait_until,
)

# At Ray's default niceness, other processes starve the workers until a wait times out.
CLUSTER_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
CUSTOM_BLEND_FLAGS = ["--learners=model,boosting", "--trials=2", "--set=width=8", "--set=boosting.trees=20"]


def test_a_search_on_logical_gpus_survives_a_lost_node_and_other_faults(tmp_path):
    run_isolated(f"{__name__}:run_fault_scenario", tmp_path, 600, **CLUSTER_ENVIRONMENT)


@pytest.mark.soak
def test_workers_need_no_network_file_and_a_full_disk_loses_no_epoch(tmp_path):
    run_isolated(f"{__name__}:run_storage_scenario", tmp_path, 600, **CLUSTER_ENVIRONMENT)


@pytest.mark.soak
def test_twenty_random_kills_lose_no_ended_trial_and_repeat_none(tmp_path):
    run_isolated(f"{__name__}:run_soak_scenario", tmp_path, 1800, **CLUSTER_ENVIRONMENT)


def start_cluster():
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    return cluster, [add_node(cluster, number) for number in (2, 3)]


def add_node(cluster, number):
    return cluster.add_node(num_cpus=1, num_gpus=1, node_ip_address=f"127.0.0.{number}")


def assert_run_is_complete(out, trials):
    """Every trial ended once, with each epoch recorded once, and the saved model is there."""
    records = read_log_records(out)
    assert Counter(record["trial"] for record in filter_events(records, "end")) == dict.fromkeys(range(trials), 1)
    assert {record["status"] for record in filter_events(records, "end")} <= {"completed", "pruned"}
    assert len({str(record["point"]) for record in filter_events(records, "start")}) == trials
    assert all(
        [epoch["epoch"] for epoch in curve] == list(range(1, len(curve) + 1)) for curve in read_curves(out).values()
    )
    assert len(graphtune.load(out).predict([("CCO", "O")])) == 1


class FaultyFamily(CgibFamily):
    """With `layers` 1 it needs a whole GPU; with 2 it is broken."""

    def create_trainer(self, config, shards, device, seed):
        import ray

        if config.layers == 2:
            raise ZeroDivisionError("the first real error")
        if ray.get_runtime_context().get_actor_id():
            assert set(shards.tables["examples"]["split"].to_pylist()) == {0, 1}, "a trial was given test rows"
            if ray.util.get_current_placement_group().bundle_specs[0]["GPU"] < 1:
                raise torch.OutOfMemoryError("CUDA out of memory")
        return super().create_trainer(config, shards, device, seed)


def run_fault_scenario(directory):
    cluster, nodes = start_cluster()
    table, out = write_csv(directory / "t.csv"), directory / "run"
    with SearchProcess(
        table, out, "--address", cluster.address, "--trials", "3", "--epochs", "20", "--no-prune"
    ) as search:
        search.wait_until(lambda records: len({record["node"] for record in filter_events(records, "epoch")}) == 2)
        cluster.remove_node(nodes[0], allow_graceful=False)
        output = search.wait_for_exit()
    assert "each with 1 CPU and 1 GPU" in output
    assert "starts again from its last checkpoint" in output
    assert "raylet" not in output, output
    assert_run_is_complete(out, 3)

    import ray

    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    ray.init(cluster.address, log_to_driver=False)
    assert RayRuntime(None, print).read_node_failures() == NodeFailures()  # on a cluster with no autoscaler
    FAMILIES["faulty"] = f"{__name__}:FaultyFamily"
    (directory / "faulty.yaml").write_text(UNBLENDED_SPACE.read_text() + "family: faulty")
    options = {"data": table, "preset": "quick", "epochs": 2, "gpus_per_trial": 0.5}

    run = graphtune.search(directory / "faulty.yaml", out=directory / "memory", trials=1, set={"layers": 1}, **options)
    assert [record["doublings"] for record in filter_events(read_log_records(run.path), "reopen")] == [1]
    assert read_csv(run.path / "trials.csv")[0]["status"] == "completed"

    with pytest.raises(graphtune.RunError, match="ZeroDivisionError: the first real error"):
        graphtune.search(directory / "faulty.yaml", out=directory / "broken", set={"layers": 2}, **options)
    assert Run(directory / "broken").summary["status"] == "failed"
    ray.shutdown()  # or the end of its node would end this process with an error


def run_storage_scenario(directory):
    import ray

    cluster, _ = start_cluster()
    ray.init(cluster.address, log_to_driver=False)
    table = write_csv(directory / "t.csv")
    options = {"data": table, "preset": "quick", "epochs": 2, "gpus_per_trial": 0.5}
    # The nodes share a disk here, so delete the file before any worker starts.
    space = make_custom_network_space(directory, blend={"folds": 2})
    small_options = {"learners": "model,boosting", "trials": 1, "set": {"width": 8, "boosting.trees": 20}}
    inputs = SearchInputs.from_options(SearchOptions(space, out=directory / "custom", **options | small_options))
    (directory / "dmpnn.py").unlink()
    with patch.object(SearchInputs, "from_options", return_value=inputs):
        run = run_search(inputs.options, ProgressReporter(quiet=True), time.monotonic())
    assert (list(run.summary["learners"]), run.summary["folds"]) == (["model", "boosting"], 2)
    assert {trial.node for trial in run.read_stage_log("folds").trials} <= {"127.0.0.2", "127.0.0.3"}

    (disk := directory / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", disk], check=True)
    flags, out = ["--trials", "2", "--epochs", "10", "--no-prune"], disk / "run"

    def fill_disk():
        wait_until(lambda: filter_events(read_log_records(out), "epoch"))
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(8 << 20))

    threading.Thread(target=fill_disk).start()
    command = ["search", "--space", str(UNBLENDED_SPACE), "--data", str(table), "--out", str(out)]
    command += [*TINY_MODEL_FLAGS, *flags]
    with redirect_stderr(io.StringIO()) as error:
        assert main(command) == 1
    assert "No space left" in error.getvalue()
    recorded = read_curves(out)[0]
    (disk / "filler").unlink()
    assert main(command) == 0
    assert read_curves(out)[0][: len(recorded)] == recorded
    assert_run_is_complete(out, 2)
    ray.shutdown()


def run_soak_scenario(directory):
    cluster, nodes = start_cluster()
    table, out, rng, end_records = write_csv(directory / "t.csv"), directory / "run", random.Random(0), []
    flags = ["--address", cluster.address, "--epochs", "20", "--stack-size", "3", "--trials"]  # so that trials end
    addresses = itertools.count(10)

    def kill_target(target, search, restart_search):
        if target == "driver":
            search.driver.kill()
            search.driver.wait()
            return restart_search()
        if target == "node":
            cluster.remove_node(nodes.pop(rng.randrange(2)), allow_graceful=False)
            nodes.append(add_node(cluster, next(addresses)))
        else:
            with suppress(psutil.Error):
                rng.choice(wait_until(list_worker_processes)).kill()
        return search

    search = SearchProcess(table, out, *flags, "140")
    targets = ["driver", "worker", "node"] * 7
    rng.shuffle(targets)
    for number, target in enumerate(targets[:20]):
        if rng.random() < 0.8:  # otherwise the kill falls during start-up or recovery
            record_count = len(filter_events(read_log_records(out), "epoch"))
            search.wait_until(
                lambda records, record_count=record_count: len(filter_events(records, "epoch")) > record_count
            )
        time.sleep(rng.uniform(0, 2))
        end_records = filter_events(read_log_records(out), "end")
        search = kill_target(target, search, lambda: SearchProcess(table, out, *flags, "140"))
        print(f"kill {number + 1}: {target}, with {len(end_records)} trials ended")
        assert filter_events(read_log_records(out), "end")[: len(end_records)] == end_records
    search.driver.kill()
    search.driver.wait()
    trials = len(filter_events(read_log_records(out), "start")) + 1
    SearchProcess(table, out, *flags, trials).wait_for_exit()
    assert filter_events(read_log_records(out), "end")[: len(end_records)] == end_records
    assert_run_is_complete(out, trials)
    restart_count = len(filter_events(read_log_records(out), "reopen"))
    print(f"{trials} trials each ended once; {restart_count} were restarted after a worker failure")
    run_fold_soak_scenario(directory, table, cluster.address, kill_target)


def run_fold_soak_scenario(directory, table, address, kill_target):
    out, space = directory / "blend", make_custom_network_space(directory, blend={"folds": 12})
    start = partial(
        SearchProcess, table, out, "--address", address, "--epochs", 150, space=space, sizes=CUSTOM_BLEND_FLAGS
    )
    search = start()
    for target in ["driver", "worker", "node"] * 2:
        record_count = len(filter_events(read_log_records(out / "folds"), "end"))
        search.wait_until(
            lambda _, record_count=record_count: (
                len(filter_events(read_log_records(out / "folds"), "end")) > record_count
            )
        )
        search = kill_target(target, search, start)
    search.wait_for_exit()
    ends = filter_events(read_log_records(out / "folds"), "end")
    assert {record["status"] for record in ends} == {"completed"}
    assert Counter(record["trial"] for record in ends) == dict.fromkeys(range(len(ends)), 1)
    assert (list(Run(out).summary["learners"]), Run(out).summary["folds"]) == (["model", "boosting"], 12)
    print(f"{len(ends)} trainings of a blend each ended once, through six more kills")


def list_worker_processes():
    return [p for p in psutil.process_iter(["cmdline"]) if "ImplicitFunc" in " ".join(p.info["cmdline"] or [])]
