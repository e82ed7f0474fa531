"""`python -m benchmarks.accuracy.stages RUN...`: the score after each stage of a finished search of pairs."""

import sys
from pathlib import Path
from statistics import fmean

import numpy as np

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.novelty import compute_held_out_novelty
from graphtune.models.family import get_family
from graphtune.models.pairs.blend import blend_outputs
from graphtune.models.pairs.learners.contract import load_learner
from graphtune.models.pairs.metadata import read_pair_model
from graphtune.models.pairs.scoring import score_pairs
from graphtune.tuner.stages.blend_trainings import BlendTrainings
from graphtune.tuner.store.run_directory import Run


def score_stages(run: Run) -> list[float]:
    """Return the validation scores of the first and the best trial, then the test score of each stage."""
    manifest, trial_log, shards = run.read_manifest(), run.read_trial_log(), run.read_shards()
    metric, best_trial = trial_log.metric, run.get_selected_trial(trial_log)
    test = Pairs.from_shards(shards).select_split("test")
    weights = run.checkpoints.load_weights(best_trial)
    best_trial_score = get_family(manifest.family).score_test_split(
        manifest.parameter_space.build_config(best_trial.params), shards, weights
    )[metric]
    blending, calibrations = BlendTrainings(run, manifest, shards), read_pair_model(run.path / "model")[0].calibrations
    blending.select_settings(best_trial, trial_log)
    fold_scores = []
    for fold, trainings in zip(blending.folds, blending.get_completed_trials()[1], strict=False):
        members = [blending.load_member(trial) for trial in trainings]
        outputs = np.stack(
            [load_learner(member.config, test.spec, member.weights).predict_outputs(test) for member in members]
        )
        novelty = compute_held_out_novelty(Pairs.from_shards(fold).select_split("train"), test)
        blend = blend_outputs(calibrations, [member.config.learner for member in members], outputs, novelty)
        fold_scores.append((score_pairs(test, outputs[0])[metric], score_pairs(test, blend.output)[metric]))
    validation = [trial.best_epoch.val[metric] for trial in (trial_log.trials[0], best_trial)]
    return [*validation, best_trial_score, *map(fmean, zip(*fold_scores, strict=True)), run.read_result().test[metric]]


if __name__ == "__main__":
    print("| Run | First trial, val | Winner, val | Winner | A fold's CGIB | A fold's blend | Saved model |")
    print("|---" * 7 + "|")
    for path in map(Path, sys.argv[1:]):
        print(f"| {path.name} | {' | '.join(f'{score:.4g}' for score in score_stages(Run(path)))} |", flush=True)
