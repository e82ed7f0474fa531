"""`python -m benchmarks.accuracy.ablation SPACE...`: the narrow network, trained again without each of its additions.

Scores are on the held-out rows of the first fold, by novelty. No test row is used.
"""

import sys

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.folds import build_fold_shards
from graphtune.datasets.pairs.novelty import compute_held_out_novelty
from graphtune.models import device
from graphtune.models.family import get_family
from graphtune.models.pairs.learners.contract import load_learner
from graphtune.models.pairs.scoring import score_by_novelty
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs
from graphtune.tuner.stages.blend_trainings import fix_training_length

VARIANTS = {
    "As it is": {},
    "No fragments": {"fragments": 0},
    "No fragments or descriptors": {"fragments": 0, "descriptors": False},
}


def main(spaces: list[str]) -> None:
    device.configure_worker_process(1)
    print("| Data | Network | Weights | Known | One new | All new |\n|---|---|---|---|---|---|")
    for space in spaces:
        inputs = SearchInputs.from_options(SearchOptions(space, preset="quick", no_pretrained=True, out="no-such-run"))
        parameter_space, metadata = inputs.resolve_manifest().parameter_space, inputs.shards.metadata
        default_config = parameter_space.build_config(
            parameter_space.find_nearest_params(inputs.space.presets["quick"].start[0])
        )
        fold = build_fold_shards(inputs.shards, 5, seed=0)[0]
        train, val = (Pairs.from_shards(fold).select_split(split) for split in ("train", "val"))
        for name, changes in VARIANTS.items():
            config = fix_training_length(default_config.model_copy(update=changes))
            trainer = get_family("cgib").create_trainer(config, fold, "cpu", 0)
            trainer.train_until_validation()
            network = load_learner(config, val.spec, trainer.serialize_weights())
            scores_by_novelty = score_by_novelty(
                val, network.predict_outputs(val), compute_held_out_novelty(train, val)
            )
            parameter_count = sum(parameter.numel() for parameter in network.parameters())
            cells = " | ".join(f"{scores[metadata.metric]:.3f}" for scores in scores_by_novelty.values())
            print(f"| {metadata.name} | {name} | {parameter_count:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
