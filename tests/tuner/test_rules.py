"""The parameter space, sampler, trial log and trial queue, with synthetic curves in place of training."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphtune import InputError
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.epochs import EpochResult
from graphtune.search_spaces.schema import load_space
from graphtune.tuner.parameter_space import build_parameter_space
from graphtune.tuner.search.pruner import Pruner
from graphtune.tuner.search.resources import Node, TrialResources, choose_trial_resources
from graphtune.tuner.search.sampler import Sampler
from graphtune.tuner.search.trial_queue import MAX_WORKER_FAILURES, TrialQueue
from graphtune.tuner.store.selection import (
    get_best_trial,
    get_retained_trial_numbers,
    select_promoted_trials,
    select_top_trials,
)
from graphtune.tuner.store.trial_log import TIME_BUDGET_REASON, TrialLog

DDI = load_space("ddi")
PICKS = DDI.datasets["chchminer"].picks


def make_parameter_space(**overrides):
    return build_parameter_space(
        CgibConfig, DDI.grid, DDI.presets["paper"], DDI.datasets["chchminer"], "paper", overrides, 1000
    )


def compute_score(params):
    return -abs(math.log10(params["lr"]) + 3) - abs(math.log10(params["beta"]) + 2) / 4


def make_epoch(number, score, end=None, **val):
    return EpochResult(number, 1.0, 0.1, {}, {"auroc": score, **val}, end)


def make_queue(path, limit, parameter_space=None, seed=0, repeat_count=1):
    parameter_space = parameter_space or make_parameter_space()
    return TrialQueue(
        TrialLog(path, "auroc"),
        Sampler(parameter_space, parameter_space.build_initial_params(PICKS, []), seed).propose_params,
        limit,
        Pruner("auroc", 9, 0.1, 3, repeat_count=repeat_count),
        repeat_count=repeat_count,
    )


def make_next_epoch(trial):
    number = trial.epoch_count + 1
    score = compute_score(trial.params) - 1 / number + trial.repeat / 100
    return make_epoch(number, score, "last epoch" if number == 9 else None)


def run_trials(queue, report_count=math.inf, stack_size=1):
    while report_count and queue.pending_count:
        epoch_count = queue.get_next_trial().epoch_count
        stack = queue.start_trials(stack_size, lambda trial, count=epoch_count: trial.epoch_count == count)
        while report_count and (stack := [trial for trial in stack if not trial.status]):
            queue.record_epochs([(trial, make_next_epoch(trial)) for trial in stack], "n")
            report_count -= 1
    return queue.trial_log.trials


def report_first_epoch(point_scores, factor, stack_size):
    """Return the trials of points whose repeats have `point_scores` at the first rung."""
    repeat_count = len(point_scores[0])
    queue = TrialQueue(
        TrialLog(None, "auroc"),
        lambda trials, _: {"index": len(trials) // repeat_count},
        len(point_scores),
        Pruner("auroc", 9, 0.1, factor, repeat_count=repeat_count),
        repeat_count=repeat_count,
    )
    while queue.pending_count:
        stack = queue.start_trials(stack_size)
        scores = [point_scores[trial.params["index"]][trial.repeat] for trial in stack]
        queue.record_epochs([(trial, make_epoch(1, score)) for trial, score in zip(stack, scores, strict=True)], "n")
    return queue.trials


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=40, unique=True), st.sampled_from([2, 3, 4]))
def test_pruning_keeps_exactly_the_top_part_of_a_stack(scores, factor):
    trials = report_first_epoch([[score] for score in scores], factor, len(scores))
    expected = sorted(scores)[-math.ceil(len(scores) / factor) :]
    assert sorted(trial.score for trial in trials if not trial.status) == expected


def test_repeats_are_pruned_and_ranked_by_their_mean():
    trials = report_first_epoch([[0.99, 0.1], [0.6, 0.7], [0.2, 0.95], [0.62, 0.62]], 2, 8)
    assert [trial.status for trial in trials] == ["pruned", "pruned", None, None] * 2
    assert get_best_trial(trials).number == 3


def make_ended_trials(*points):
    """Each of `points` lists the status and the score of its repeats."""
    trial_log = TrialLog(None, "auroc")
    for index, repeats in enumerate(points):
        for repeat, (status, score) in enumerate(repeats):
            trial = trial_log.start_trial({"index": index}, repeat)
            if status != "diverged":
                trial_log.record_epoch(trial, make_epoch(1, score), "n")
            if status == TIME_BUDGET_REASON:
                trial_log.end_trial(trial, "pruned", TIME_BUDGET_REASON)
            else:
                trial_log.end_trial(trial, status, "")
    return trial_log.trials


def test_a_diverged_trial_does_not_lower_the_number_of_promotions():
    trials = make_ended_trials([("completed", 99)], [("diverged", 0)], *([("pruned", score)] for score in range(22)))
    assert [trial.score for trial in select_promoted_trials(trials)] == [21, 20]


def test_a_trial_that_the_time_budget_stopped_resumes_and_is_not_promoted():
    points = [[("completed", 99)], [(TIME_BUDGET_REASON, 50)], *([("pruned", score)] for score in range(22))]
    assert [trial.score for trial in select_promoted_trials(make_ended_trials(*points))] == [21]


def test_a_point_with_a_pruned_repeat_is_no_finalist_and_is_promoted_whole():
    """Repeats that train one after another are judged when the last reaches a rung. Its weights are not retained."""
    points = [[("completed", 99)] * 2, [("completed", 60), ("pruned", 40)], *[[("pruned", 0)] * 2] * 14]
    trials = make_ended_trials(*points)
    assert [trial.number for trial in select_top_trials(trials, 2)] == [0]
    assert [trial.number for trial in select_promoted_trials(trials)] == [2, 3]


@given(st.integers(0, 1000))
def test_fourteen_trials_cover_a_param_that_only_some_points_have(seed):
    trials = run_trials(make_queue(None, 14, seed=seed))
    assert {trial.params.get("tau") for trial in trials} >= {0.2, 0.5, 1.0}


def test_exempt_params_are_not_pruned_but_count_at_their_rungs():
    trial_log, pruner = TrialLog(None, "auroc"), Pruner("auroc", 9, 0.1, 2, exempt_params={"lr": 1})

    def is_pruned(lr, score):
        pruner.record_results([(trial := trial_log.start_trial({"lr": lr}), make_epoch(1, score))])
        return trial.point_key in pruner.pruned_keys

    assert [is_pruned(0, 0.9), is_pruned(1, 0.5), is_pruned(2, 0.8), is_pruned(3, 0.6)] == [False, False, False, True]


def test_the_papers_grid_has_140_points_and_tau_only_where_it_acts():
    grid_params = make_parameter_space().grid_params
    assert len(grid_params) == 140
    assert all(("tau" in params) == (params["variant"] == "cgib_cont") for params in grid_params)
    assert make_parameter_space(variant="cigin").grid_params == [
        {"variant": "cigin", "lr": lr} for lr in (5e-5, 1e-4, 5e-4, 1e-3, 5e-3)
    ]
    assert len(make_parameter_space(variant="cgib", lr="1e-3", dim=["8", "16"]).grid_params) == 14


def test_the_papers_pick_goes_first_within_what_is_allowed():
    assert make_parameter_space().build_initial_params(PICKS, [])[0] == {
        "variant": "cgib_cont",
        "lr": 5e-4,
        "beta": 1e-3,
        "tau": 0.2,
    }
    assert make_parameter_space(variant="cgib", lr=[2e-3, 1]).build_initial_params(PICKS, [])[0] == {
        "variant": "cgib",
        "lr": 2e-3,
        "beta": 1e-4,
    }


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"bata": 1}, 'Did you mean "beta"'), ({"lr": "-1"}, "lr cannot be"), ({"lr": "nan"}, "finite")],
)
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        make_parameter_space(**overrides)


def test_a_whole_search_tries_every_point_once_and_prunes():
    trials = run_trials(make_queue(None, 140))
    assert sorted(str(trial.params) for trial in trials) == sorted(map(str, make_parameter_space().grid_params))
    assert compute_score(get_best_trial(trials).params) == 0
    assert sum(trial.epoch_count for trial in trials) < 140 * 9 / 2


def test_tpe_samples_better_params_than_the_grid_mean():
    late_scores = [
        compute_score(trial.params) for seed in range(3) for trial in run_trials(make_queue(None, 25, seed=seed))[10:]
    ]
    assert sum(late_scores) / len(late_scores) > sum(map(compute_score, make_parameter_space().grid_params)) / 140 + 0.3


@pytest.mark.parametrize(("stack_size", "repeat_count"), [(1, 1), (4, 1), (1, 2), (6, 3)])
def test_a_search_cut_at_any_record_resumes_to_the_same_trials(tmp_path, stack_size, repeat_count):
    """A cut between the epoch records of one report splits its stack, so ASHA may then decide differently."""
    parameter_space, path = make_parameter_space(variant="cgib"), tmp_path / "ledger.jsonl"

    def run_search():
        run_trials(make_queue(path, 7, parameter_space, repeat_count=repeat_count), stack_size=stack_size)
        return [(trial.params, trial.repeat, trial.curve, trial.status) for trial in TrialLog(path, "auroc").trials]

    expected = run_search()
    lines = path.read_text().splitlines(keepends=True)
    timestamps = [json.loads(line).get("time") for line in lines]
    for index in range(1, len(lines), 1 + len(lines) // 30):
        path.write_text("".join(lines[: index + 1])[:-7])  # the last line is half written
        resumed = run_search()
        if timestamps[index] is None or timestamps[index] != timestamps[index - 1]:
            assert resumed == expected
        assert len({(str(params), repeat) for params, repeat, _, _ in resumed}) == 7 * repeat_count
        for _, _, curve, status in resumed:
            assert [result.epoch for result in curve] == list(range(1, len(curve) + 1))
            assert status == ("completed" if len(curve) == 9 else "pruned")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"event": "start"', "?", "line 2 is damaged"), ('"format": 1', '"format": 9', "Upgrade")],
)
def test_a_damaged_or_newer_trial_log_is_refused_untouched(tmp_path, old, new, message):
    run_trials(make_queue(path := tmp_path / "ledger.jsonl", 2))
    path.write_text(corrupted_text := path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        TrialLog(path, "auroc")
    assert path.read_text() == corrupted_text


def test_a_trial_stopped_by_the_time_budget_resumes_when_extended(tmp_path):
    queue = make_queue(tmp_path / "ledger.jsonl", 1)
    run_trials(queue, report_count=4)
    queue.stop_running_trials()
    assert queue.trial_log.trials[0].status == "pruned"
    assert [epoch.epoch for epoch in run_trials(make_queue(tmp_path / "ledger.jsonl", 1))[0].curve] == list(
        range(1, 10)
    )


def test_retries_end_after_max_worker_failures():
    queue = make_queue(None, 1)
    retry_decisions = [queue.retry_trial(queue.start_trials()[0], "gone") for _ in range(MAX_WORKER_FAILURES)]
    assert retry_decisions == [True] * (MAX_WORKER_FAILURES - 1) + [False]


def make_completed_trials(*results):
    trial_log = TrialLog(None, "auroc")
    for index, (score, tiebreak) in enumerate(results):
        trial = trial_log.start_trial({"index": index})
        trial_log.record_epoch(trial, make_epoch(1, score, tiebreak=tiebreak), "n")
        trial_log.record_epoch(trial, make_epoch(2, score - 0.1, tiebreak=1), "n")
        trial_log.end_trial(trial, "completed", "last epoch")
    return trial_log.trials


@pytest.mark.parametrize(
    ("end", "noise", "expected_epoch"),
    [("last epoch", 0.11, 2), ("last epoch", 0.09, 1), ("no gain", 0.11, 1), (None, 0.11, 1)],
)
def test_a_trial_log_with_rmse_noise_resolves_to_the_epoch_whose_weights_were_kept(end, noise, expected_epoch):
    trial_log = TrialLog(None, "rmse")
    trial = trial_log.start_trial({})
    trial_log.record_epoch(trial, EpochResult(1, 1.0, 0.1, {}, {"rmse": 1.0, "rmse_noise": noise}), "n")
    trial_log.record_epoch(trial, EpochResult(2, 1.0, 0.1, {}, {"rmse": 1.1, "rmse_noise": noise}, end), "n")
    assert (trial.best_epoch.epoch, trial.score) == (expected_epoch, -trial.curve[expected_epoch - 1].val["rmse"])


def test_the_best_validation_score_wins_whatever_the_gate():
    assert get_best_trial(make_completed_trials((0.989, 0.2), (0.99, 0), (0.99, 0.9))).number == 1


@given(
    st.lists(
        st.tuples(st.sampled_from([0.9, 0.901, 0.902, 0.95]), st.sampled_from([0, 0.1, 0.5])), min_size=1, max_size=8
    )
)
def test_the_winners_weights_were_never_dropped(results):
    trials = make_completed_trials(*results)
    best = get_best_trial(trials).number
    assert all(best in get_retained_trial_numbers(trials[: count + 1]) for count in range(best, len(trials)))
    assert len(get_retained_trial_numbers(trials)) == 1


def test_a_gpu_is_shared_by_the_models_size():
    nodes = [Node(0, 0), Node(4, 1, count=3)]
    small, large = (choose_trial_resources(nodes, size, None, None) for size in (1e8, 9e9))
    assert (small, small.count_slots(nodes), large) == (TrialResources(1, 0.25), 12, TrialResources(1, 1))
    assert [small.scale_up(doublings, nodes).gpus for doublings in (1, 2, 3)] == [0.5, 1, 1]
    assert choose_trial_resources([Node(8, 0)], 1e8, 3, None).count_slots([Node(8, 0)]) == 2


def test_an_impossible_request_fails_with_the_numbers():
    with pytest.raises(InputError, match=r"1 CPU and 0\.5 GPU.*2 CPU and 0 GPU"):
        choose_trial_resources([Node(2, 0)], 1e8, None, 0.5)
