"""The real plan, search stages and executor on mock nodes, with synthetic curves in place of training."""

import math
import time
from dataclasses import dataclass, field
from itertools import chain
from unittest.mock import patch

from graphtune.models.epochs import EpochResult
from graphtune.tuner.execution.executor import Executor
from graphtune.tuner.reporting.progress import ProgressReporter
from graphtune.tuner.search.budget import TimeBudget
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs
from graphtune.tuner.search.resources import Node
from graphtune.tuner.stages.search import _write_inputs
from graphtune.tuner.stages.search_stages import SearchStages

EPOCHS = 8
TWO_CORES = [Node(2, 0)]


def compute_rmse(config, seed):
    """Lowest at the highest lr, and at a beta inside the grid."""
    return 10 - math.log10(config.lr) + abs(math.log10(config.beta) + 3) / 10


def build_plan(table_path, output_directory, nodes=TWO_CORES, **options):
    options = {
        "space": "solvation",
        "data": table_path,
        "out": output_directory,
        "epochs": EPOCHS,
        "quiet": True,
    } | options
    return SearchInputs.from_options(SearchOptions(**options)).build_plan(nodes)


@dataclass
class SyntheticSearch:
    trials: list
    stacks: list = field(default_factory=list)  # the GPU ID and the assigned trials of each assignment
    report_count: int = 0


def run_search(plan, compute_score=compute_rmse, gpu_ids=("",), max_report_count=math.inf):
    """Run `plan` with one worker for each of `gpu_ids`. The workers report in turn."""
    _write_inputs(plan)
    trial_log, reporter = plan.inputs.run.read_trial_log(), ProgressReporter(quiet=True)
    trial_log.start_clock(time.monotonic())
    with patch("graphtune.tuner.stages.search_stages.TensorBoardLog"):
        stages = SearchStages(plan, trial_log, TimeBudget(trial_log), reporter)
    first_stages = stages.create_sampled_stages()
    first_groups = [first_stages[index:] for index in range(len(first_stages))]
    executor = Executor(chain(first_groups, ([stage] for stage in stages.create_follow_up_stages())), reporter)
    search, assigned_trials = SyntheticSearch(trial_log.trials), {}
    while search.report_count < max_report_count and executor.update_stages():
        for worker_id, gpu_id in enumerate(gpu_ids):
            peer_ids = [index for index, other_id in enumerate(gpu_ids) if gpu_id and other_id == gpu_id]
            if worker_id not in executor.assignments and (work := executor.assign_trials(worker_id, peer_ids)):
                search.stacks.append((gpu_id, work[0].trials))
                assigned_trials |= {trial.number: trial for trial in work[0].trials}
        for worker_id, (stage, trials) in list(executor.assignments.items()):
            results, epoch = {}, trials[0].epoch_count + 1
            for trial in trials:
                assigned = assigned_trials[trial.number]
                scores = {"rmse": compute_score(assigned.config, assigned.seed) + 1 / epoch}
                results[trial.number] = EpochResult(epoch, 0, 0, {}, scores, "last epoch" if epoch == EPOCHS else None)
            stage.checkpoints.directory.mkdir(exist_ok=True)
            for number in results:
                stage.checkpoints.get_weights_path(number, epoch).touch()
            executor.handle_epochs(worker_id, "node", results)
            search.report_count += 1
    return search
