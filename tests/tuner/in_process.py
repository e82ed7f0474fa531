"""Searches whose trainings run one after another in this process. They need no Ray, and stop where a test says."""

import math
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import graphtune
from graphtune.models.worker import train_trials

SMALL_BLEND_YAML = """
extends: {parent}
presets:
  quick: {{blend: {{folds: 2}}, members: 1, settings: {{dim: 4, layers: 1, head_dim: 16, fragments: 64}}}}
  best: {{blend: {{folds: 2, trials: 2, extra_members: 4}}, members: 1, grid: {{dim: [4], head_dim: [8]}}}}
learners:
  descriptors: {{members: 2, grid: {{width: [16]}}}}
  fingerprint: {{members: 1, grid: {{width: [16]}}}}
  boosting: {{settings: {{trees: 40}}}}
"""


def write_small_blend_space(directory, parent="solvation"):
    (path := directory / "small.yaml").write_text(SMALL_BLEND_YAML.format(parent=parent))
    return path


@dataclass
class TrainingRecord:
    params: dict
    config: object
    seed: int
    shards: object
    is_warm: bool


@dataclass
class InProcessWorker:
    limit: float  # of the trainings that follow the search
    interrupt: bool  # whether the limit is a Ctrl-C, or else the end of the time budget
    trials: list[TrainingRecord] = field(default_factory=list)
    stage_trainings: list[TrainingRecord] = field(default_factory=list)

    def run_executor(self, executor, family, runtime, resources, max_concurrent):
        """Drive the real executor and the real worker loop, with one worker."""
        while executor.update_stages():
            stage = executor.stages[0]
            is_search = stage.progress_format.noun in ("trial", "rerun")
            if not is_search and len(self.stage_trainings) >= self.limit:
                if self.interrupt:
                    raise KeyboardInterrupt
                stage.queue.waiting.clear()
                stage.queue.limit = 0
                continue
            assignment, shards = executor.assign_trials("worker")
            shards = shards.drop_test_rows()
            for trial in assignment.trials:
                point = stage.queue.trial_log.trials[trial.number].params
                training = TrainingRecord(point, trial.config, trial.seed, shards, bool(assignment.initial_weights))
                (self.trials if is_search else self.stage_trainings).append(training)

            def report_epochs(results, stage=stage):
                continuing = executor.handle_epochs("worker", "here", results)
                return [] if stage.is_finished else continuing

            train_trials(assignment, family, shards, "cpu", stage.checkpoints, report_epochs)
            executor.cancel_assignments()


@contextmanager
def use_in_process_worker(limit=math.inf, interrupt=False):
    worker = InProcessWorker(limit, interrupt)
    with (
        patch("graphtune.tuner.cluster.runtime.RayRuntime.start_in_background"),
        patch("graphtune.tuner.execution.runner.run_executor", worker.run_executor),
    ):
        yield worker


def search_in_process(limit=math.inf, **options):
    """The run, and the worker that trained for it."""
    with use_in_process_worker(limit) as worker:
        return graphtune.search(**{"trials": 1, "epochs": 2, "quiet": True} | options), worker
