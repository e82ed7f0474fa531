"""What a search covers, promotes and follows up, on mock nodes and synthetic curves."""

import math
from collections import Counter
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphtune import InputError
from graphtune.tuner.search.resources import Node
from graphtune.tuner.store.selection import get_best_trial
from tests.samples import write_csv
from tests.tuner import synthetic_search
from tests.tuner.synthetic_search import EPOCHS, compute_rmse, run_search

SMALL_GRID = {"variant": "cgib", "lr": [5e-4, 1e-3, 5e-3], "beta": [1e-4, 1e-3, 1e-2]}


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("table") / "table.csv")


@pytest.fixture
def build_plan(table_path, tmp_path):
    return partial(synthetic_search.build_plan, table_path, tmp_path / "run")


def list_outcomes(search):
    return [(trial.params, trial.repeat, trial.curve, trial.status) for trial in search.trials]


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), stack_size=st.sampled_from([None, 1]), penalty=st.sampled_from([-1, 1]))
def test_24_trials_cover_every_value_and_complete_three(table_path, tmp_path_factory, seed, stack_size, penalty):
    def compute_score(config, seed):
        return compute_rmse(config, seed) + 5 * penalty * (config.variant == "cgib_cont")

    plan = synthetic_search.build_plan(
        table_path, tmp_path_factory.mktemp("run"), trials=24, seed=seed, stack_size=stack_size
    )
    trials = run_search(plan, compute_score, gpu_ids=("", "")).trials
    value_counts = {name: len({trial.params.get(name) for trial in trials} - {None}) for name in ("lr", "beta", "tau")}
    assert value_counts == {"lr": 5, "beta": 7, "tau": 3}
    assert len({trial.point_key for trial in trials}) == len(trials) == 24
    assert 3 <= sum(trial.epoch_count == EPOCHS for trial in trials) < 24


@pytest.mark.parametrize(("stack_size", "repeats"), [(24, 1), (48, 2)])
def test_a_search_interrupted_while_promoted_trials_train_repeats_no_epoch(table_path, tmp_path, stack_size, repeats):
    def run(name, max_report_count=math.inf):
        options = {"trials": 24, "stack_size": stack_size, "repeats": repeats, "preset": "paper"}
        plan = synthetic_search.build_plan(table_path, tmp_path / name, space=space_path, **options)
        return run_search(plan, compute_score, max_report_count=max_report_count)

    def compute_score(config, seed):
        return compute_rmse(config, seed) + config.beta + config.tau / 100 + (config.variant == "cgib") / 1000

    (space_path := tmp_path / "space.yaml").write_text("{extends: solvation, presets: {paper: {factor: 5}}}")
    expected = run("uninterrupted")
    assert [len(stack) for _, stack in expected.stacks[:2]] == [stack_size, 2 * repeats]
    run("interrupted", EPOCHS + 2)
    resumed = run("interrupted")
    assert list_outcomes(resumed) == list_outcomes(expected)
    assert resumed.report_count == expected.report_count - EPOCHS - 2


def test_repeats_have_a_seed_column_and_a_control_without_a_gate(build_plan):
    plan = build_plan(set=SMALL_GRID, trials=4, repeats=3, seed=10)
    search = run_search(plan, lambda config, seed: compute_rmse(config, seed) + seed / 1000 + (not config.is_gated))
    table = plan.inputs.run.trials
    assert table.seed.tolist() == [10, 11, 12] * 5
    assert [trial.seed for _, stack in search.stacks for trial in stack] == table.seed.tolist()
    assert table.variant.tolist() == ["cgib"] * 12 + ["cigin"] * 3
    assert [(trial.params, trial.status) for trial in search.trials[12:]] == [
        ({"variant": "cigin", "lr": 5e-3}, "completed")
    ] * 3


@pytest.mark.parametrize(
    ("options", "expected_params"),
    [
        ({"trials": 20}, [{"variant": "cgib", "lr": 1e-2, "beta": 1e-3}]),
        ({"trials": 9}, []),
        ({"trials": 20, "preset": "paper"}, []),
    ],
)
def test_a_winner_on_an_edge_is_followed_one_step(build_plan, options, expected_params):
    trials = run_search(build_plan(set=SMALL_GRID, **options)).trials
    assert [trial.params for trial in trials[9:]] == expected_params
    assert get_best_trial(trials).params["lr"] == (1e-2 if expected_params else 5e-3)


@pytest.mark.parametrize("status", ["complete", "interrupted"])
def test_repeating_a_search_with_follow_ups_trains_nothing(build_plan, status):
    first = run_search(plan := build_plan(set=SMALL_GRID, repeats=2))
    assert {1e-2, "cigin"} <= {trial.params[name] for trial in first.trials for name in ("lr", "variant")}
    plan.inputs.run.write_document("summary", {"status": status})
    second = run_search(build_plan(set=SMALL_GRID, repeats=2))
    assert (second.stacks, list_outcomes(second)) == ([], list_outcomes(first))


def test_a_log_range_is_sampled_in_both_decades(build_plan):
    plan = build_plan(set={"lr": "1e-4:1e-2:log"}, trials=16)
    rates = [trial.params["lr"] for trial in run_search(plan, lambda config, seed: 1).trials]
    assert 1e-4 <= min(rates) < 5e-4 < 2e-3 < max(rates) <= 1e-2
    assert len(set(rates)) > 12


def test_a_range_with_fewer_rounded_values_than_trials_does_not_fail(build_plan):
    plan = build_plan(set={"lr": "1e-3:1.01e-3:log", "beta": 0.1, "variant": "cgib"}, trials=4)
    assert {trial.params["lr"] for trial in run_search(plan).trials} == {1e-3, 1.01e-3}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("lr", "1e-2:1e-4", "lr=1e-2:1e-4: LOW must be below HIGH"),
        ("beta", "0:1:log", "above 0 with :log"),
        ("lr", "0:1", "lr cannot be"),
        ("lr", "1e-4:1e-2:linear", "LOW:HIGH or LOW:HIGH:log"),
        ("lr", ["1e-4:1e-2", "0.1"], "LOW:HIGH or LOW:HIGH:log"),
        ("dim", "2.5:9", "dim cannot be"),
        ("variant", "1:2", "variant cannot be"),
    ],
)
def test_a_bad_range_is_named(build_plan, name, text, message):
    with pytest.raises(InputError, match=message):
        build_plan(set={name: text})


@pytest.mark.parametrize("gpu_count", [1, 4])
def test_gpus_divide_the_whole_grid_into_one_stack_each(build_plan, gpu_count):
    plan = build_plan([Node(2 * gpu_count, gpu_count, gpu_memory_bytes=80e9)])
    search = run_search(plan, gpu_ids=sorted([f"gpu-{index}" for index in range(gpu_count)] * 2))
    grid_keys = {tuple(params.items()) for params in plan.manifest.parameter_space.grid_params}
    grid_trial_counts = [
        (gpu_id, sum(search.trials[trial.number].point_key in grid_keys for trial in stack))
        for gpu_id, stack in search.stacks
    ]
    assert [entry for entry in grid_trial_counts if entry[1]] == [
        (f"gpu-{index}", 140 // gpu_count) for index in range(gpu_count)
    ]
    assert set(Counter(trial.point_key for trial in search.trials).values()) == {1}
    assert all(trial.status for trial in search.trials)
    assert get_best_trial(search.trials).params["lr"] == 1e-2


def test_the_stack_size_follows_gpu_memory_unless_it_is_requested(build_plan):
    def get_stack_size(gigabytes, **options):
        nodes = [Node(8, 1, gpu_memory_bytes=gigabytes * 1e9)]
        return build_plan(nodes, preset="paper", set={"dim": 300}, **options).stack_size

    assert 1 <= get_stack_size(4) < get_stack_size(16) < get_stack_size(10_000) == 140
    assert get_stack_size(4, stack_size=50) == 50


def test_best_searches_width_and_length_on_a_gpu_and_resumes_on_a_cpu(table_path, tmp_path):
    def build_best_plan(name, nodes):
        return synthetic_search.build_plan(
            table_path, tmp_path / name, nodes, preset="best", epochs=None, trials=1, no_pretrained=True
        )

    cpu_manifest = build_best_plan("cpu", synthetic_search.TWO_CORES).manifest
    gpu_plan, epochs = build_best_plan("gpu", [Node(16, 1)]), cpu_manifest.settings["epochs"]
    assert (cpu_manifest.axes["dim"].high, gpu_plan.manifest.axes["dim"].high) == (64, 128)
    assert gpu_plan.manifest.axes["epochs"] == [epochs, 2 * epochs]
    run_search(gpu_plan)
    assert build_best_plan("gpu", synthetic_search.TWO_CORES).manifest.axes == gpu_plan.manifest.axes
