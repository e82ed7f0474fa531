"""`graphtune compare`: the saved models of several runs on the test rows that they share."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.io.values import TEST
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.resampling import assign_resampling_units
from graphtune.errors import InputError
from graphtune.models.evaluation.comparison import compare_with_baselines
from graphtune.models.evaluation.metrics import get_metric_direction
from graphtune.models.family import get_family
from graphtune.models.pairs.family import PairFamily
from graphtune.models.pairs.model import PairModel
from graphtune.models.pairs.scoring import score_pairs, subtract_thresholds
from graphtune.tuner.formatting import format_count, format_value
from graphtune.tuner.search.warm_start import require_no_leakage
from graphtune.tuner.store.documents import RunManifest
from graphtune.tuner.store.run_directory import Run


@dataclass(frozen=True)
class _ComparedRun:
    run: Run
    manifest: RunManifest
    pairs: Pairs
    settings: dict[str, Any]

    @classmethod
    def from_run(cls, run: Run, trust_code: bool) -> Self:
        run.require_trust(trust_code, training=False)
        manifest = run.read_manifest()
        family = get_family(manifest.family)
        if not isinstance(family, PairFamily):
            raise InputError(
                f"compare is for models of molecules or pairs, and {run.path} holds one of the {manifest.family} family"
            )
        config = manifest.parameter_space.build_config(run.get_selected_trial(run.read_trial_log()).params)
        shards = run.read_shards()
        if initial_weights := run.read_initial_weights():
            try:
                require_no_leakage(initial_weights, family, shards)
            except InputError as error:
                raise InputError(f"{run.path} cannot be compared: {error}") from error
        settings = {
            "--space": manifest.space,
            "--preset": manifest.preset,
            "--data": manifest.data.name,
            "--split": manifest.data.split,
            "--metric": manifest.data.metric,
            "--seed": manifest.seed,
            "--repeats": manifest.repeats,
            "--learners": ",".join(run.read_result().learners or [manifest.family]),
            "--init": manifest.init[:12] or None,
            "--extra": ",".join(shards.metadata.spec.get("extras", ())) or None,
            **config.model_dump(mode="json", exclude={"source", *config.get_inactive_settings()}),
        }
        return cls(run, manifest, Pairs.from_shards(shards), settings)

    def index_test_rows(self, condition_names: Sequence[str], ordered: bool) -> dict[Hashable, int]:
        """Return the index of each test row whose inputs are in no other split, by a key that holds in any run."""
        pairs, is_test = self.pairs, self.pairs.split == TEST
        _, input_ids = np.unique(pairs.inputs, axis=0, return_inverse=True)
        indices = np.flatnonzero(~np.isin(input_ids, input_ids[~is_test]))
        occurrences: Counter[Hashable] = Counter()
        indices_by_key: dict[Hashable, int] = {}
        keys = _iterate_row_keys(pairs.select_rows(indices), condition_names, ordered)
        for index, key in zip(indices.tolist(), keys, strict=True):
            occurrences[key] += 1
            indices_by_key[key, occurrences[key]] = index
        return indices_by_key

    def predict_outputs(self, indices: IntArray, trust_code: bool) -> FloatArray:
        model = PairModel(self.run.path / "model", trust_code)
        output = model.ensemble.predict_outputs(self.pairs.select_rows(indices)).blend.output
        return subtract_thresholds(output, model.metadata.logit_thresholds)


def compare_runs(runs: Sequence[Run], trust_code: bool) -> dict[str, Any]:
    """Score each of `runs` by the first one's metric. Each `difference` is its score minus the first one's."""
    if len(runs) < 2:
        raise InputError(f"compare needs at least 2 runs, got {len(runs)}")
    compared_runs = [_ComparedRun.from_run(run, trust_code) for run in runs]
    row_indices = _match_test_rows(compared_runs)
    first, metric = compared_runs[0], compared_runs[0].manifest.data.metric
    test = first.pairs.select_rows(row_indices[0])
    unranked = replace(test, spec=test.spec.model_copy(update={"queries": False}))
    outputs = {
        str(index): compared.predict_outputs(indices, trust_code)
        for index, (compared, indices) in enumerate(zip(compared_runs, row_indices, strict=True))
    }
    results = compare_with_baselines(
        lambda output, sample: score_pairs(unranked.select_rows(sample), output[sample], only_metric=metric),
        outputs["0"],
        outputs,
        _assign_shared_units(compared_runs, test),
        metric,
    )
    first_score, entries = results["test"][metric], []
    if not np.isfinite(first_score):
        raise InputError(f"{metric} is undefined on the {format_count(len(test), 'test row')} that the runs share")
    setting_names = dict.fromkeys(name for compared in compared_runs for name in compared.settings)
    differing_names = [
        name
        for name in setting_names
        if any(one.settings.get(name) != first.settings.get(name) for one in compared_runs)
    ]
    for compared, result in zip(compared_runs, results["baselines"].values(), strict=True):
        # `gain` is by how much the first run is better.
        bounds = sorted(0.0 - get_metric_direction(metric) * gain for gain in result.gain or ())
        entries.append(
            {
                "path": str(compared.run.path),
                "score": result.test[metric],
                "difference": result.test[metric] - first_score,
                "lower": min(bounds, default=None),
                "upper": max(bounds, default=None),
                "left_out": compared.manifest.data.counts["test"] - len(test),
                "settings": {name: compared.settings.get(name) for name in differing_names},
            }
        )
    return {"metric": metric, "rows": len(test), "runs": entries}


def format_comparison(comparison: dict[str, Any]) -> Iterator[str]:
    """Yield the terminal's lines for a result of `compare_runs`."""
    metric, entries = comparison["metric"], comparison["runs"]
    first, *others = entries
    table = [
        ["", *(entry["path"] for entry in entries)],
        *(
            [name, *("-" if (value := entry["settings"][name]) is None else format_value(value) for entry in entries)]
            for name in first["settings"]
        ),
        [f"test {metric}", *(f"{entry['score']:.4g}" for entry in entries)],
    ]
    widths = [max(map(len, column)) + 3 for column in zip(*table, strict=True)]
    for cells in table:
        yield "".join(map(str.ljust, cells, widths, strict=True)).rstrip()
    yield f"\nThe runs share {format_count(comparison['rows'], 'test row')} that none of them trained on."
    for entry in entries:
        if entry["left_out"]:
            yield f"Left out: {format_count(entry['left_out'], 'other test row')} of {entry['path']}."
    for entry in others:
        difference = f"{metric} {entry['difference']:+.3g}"
        if entry["lower"] is None:
            yield f"Too few rows to tell whether {entry['path']} differs from {first['path']}: {difference}."
            continue
        relation = "is better than" if get_metric_direction(metric) * entry["difference"] > 0 else "is worse than"
        if entry["lower"] <= 0 <= entry["upper"]:
            relation = "does not clearly differ from"
        interval = f"95% interval {entry['lower']:+.3g} to {entry['upper']:+.3g}"
        yield f"{entry['path']} {relation} {first['path']}: {difference} ({interval})."
    yield "Intervals cover the choice of test rows, and not the training seed."


def _match_test_rows(compared_runs: Sequence[_ComparedRun]) -> list[IntArray]:
    """Return, for each run, the indices of the shared test rows, in the same order."""
    first, specs = compared_runs[0], [compared.pairs.spec for compared in compared_runs]
    for compared, spec in zip(compared_runs, specs, strict=True):
        for field in ("task", "targets", "classes", "transform"):
            if (actual := getattr(spec, field)) != (expected := getattr(specs[0], field)):
                raise InputError(
                    f"{compared.run.path} has the {field} {actual!r}, and {first.run.path} has {expected!r}. "
                    "Compare runs that predict the same target"
                )
    condition_names = [name for name in specs[0].extras if all(name in spec.extras for spec in specs)]
    ordered = all(spec.ordered for spec in specs)
    indices_by_run = [compared.index_test_rows(condition_names, ordered) for compared in compared_runs]
    shared_keys = [key for key in indices_by_run[0] if all(key in indices for indices in indices_by_run)]
    if not shared_keys:
        raise InputError(
            "the runs share no test row: each was trained on by another run, or is missing from its data or has "
            "another target value there. Search with the same data, --target, --split and --seed"
        )
    return [np.array([indices[key] for key in shared_keys]) for indices in indices_by_run]


def _iterate_row_keys(pairs: Pairs, condition_names: Sequence[str], ordered: bool) -> Iterator[Hashable]:
    """Yield each row's molecules, fractions, target values and those conditions that are in `condition_names`."""
    conditions = pairs.decode_conditions()
    censoring = (
        (pairs.is_bound if pairs.censoring is None else pairs.censoring)
        .reshape(len(pairs), len(pairs.spec.target_names))
        .tolist()
    )
    fractions: FloatArray = np.ones(pairs.members.shape)
    if pairs.mixture:
        fractions[:, -pairs.mixture.fractions.shape[1] :] = pairs.mixture.fractions
    for index, (members, member_fractions) in enumerate(zip(pairs.members.tolist(), fractions.tolist(), strict=True)):
        molecules = [
            (pairs.names[member], fraction) for member, fraction in zip(members, member_fractions, strict=True)
        ]
        yield (
            molecules[0] if ordered else None,
            tuple(sorted((name, round(fraction, 6)) for name, fraction in molecules if fraction)),
            tuple(f"{value:.6g}" for value in np.atleast_1d(pairs.target[index])),
            tuple(censoring[index]),
            tuple(conditions[name][index] for name in condition_names),
        )


def _assign_shared_units(compared_runs: Sequence[_ComparedRun], test: Pairs) -> IntArray:
    """Return the bootstrap units of the first run's `test` rows. A molecule is new if it is new to any run."""
    splits = [compared.pairs.select_split("train") for compared in compared_runs]
    known_names = set.intersection(*({train.names[index] for index in train.get_molecule_ids()} for train in splits))
    is_known = np.array([name in known_names for name in test.names])
    train = splits[0].select_rows(np.flatnonzero(is_known[splits[0].members].all(1)))
    by_scaffold = any(compared.manifest.data.split == "scaffold" for compared in compared_runs)
    return assign_resampling_units(train, test, by_scaffold)
