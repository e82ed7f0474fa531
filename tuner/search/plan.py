"""Resolves a search's options against its data and the available nodes."""

import math
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.datasets.prepare import prepare_shards
from graphtune.datasets.shards import DatasetMetadata, Shards
from graphtune.errors import InputError, make_unknown_name_error
from graphtune.models.config import TrainConfig
from graphtune.models.family import get_family
from graphtune.models.pairs.family import PairFamily
from graphtune.search_spaces.schema import DatasetEntry, Params, Range, SearchSpace, hash_builtin_spaces
from graphtune.tuner.formatting import format_count, format_duration, format_params
from graphtune.tuner.parameter_space import ParameterSpace, build_parameter_space, scale_preset_for_gpu
from graphtune.tuner.search.learners import build_learner_spaces, can_blend, resolve_space
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.overrides import get_learner_overrides
from graphtune.tuner.search.pretraining import resolve_pretrained_space
from graphtune.tuner.search.resources import Node, TrialResources, choose_trial_resources
from graphtune.tuner.search.resumption import select_resume_shards
from graphtune.tuner.search.stack_policy import StackPolicy
from graphtune.tuner.search.trial_queue import MAX_TRIALS, should_prune
from graphtune.tuner.search.warm_start import WarmStart
from graphtune.tuner.store.documents import RunManifest
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.selection import group_repeats

EDGE_FOLLOWING_PRESETS = ("quick", "best")


@dataclass(frozen=True)
class SearchInputs:
    """The part of a plan that does not depend on nodes, so that bad input is rejected before Ray starts."""

    options: SearchOptions
    space: SearchSpace
    shards: Shards
    dataset_entry: DatasetEntry
    run: Run
    warm_start: WarmStart | None
    stored_manifest: RunManifest | None  # None unless the run is resumed
    notes: list[str]  # messages about resuming and --init
    is_gpu_scaled: bool = False  # decided when the run begins, so that it can resume on any machine

    @classmethod
    def from_options(cls, options: SearchOptions) -> SearchInputs:
        space = resolve_space(options)
        if options.preset not in ("auto", *space.presets):
            raise make_unknown_name_error("preset", options.preset, ["auto", *space.presets])
        dataset_config = options.to_dataset_config(space)
        source = dataset_config.dataset or Path(str(dataset_config.data)).name.split(".")[0]
        name = space.name if source == next(iter(space.datasets), None) else f"{space.name}-{source}"
        run = Run(Path(options.out or Path("runs", name)))
        stored_manifest = run.read_manifest() if run.has_document("run") else None
        if stored_manifest is None:
            run.require_empty_directory()
        prepared_shards = prepare_shards(dataset_config)
        is_grown = False
        if options.init:
            from graphtune.tuner.search.grown_table import prepare_grown_shards  # imports RDKit

            grown_shards = prepare_grown_shards(Path(options.init), space.family, dataset_config, prepared_shards)
            prepared_shards, is_grown = grown_shards or prepared_shards, grown_shards is not None
        entry = space.datasets.get(dataset_config.dataset or "", DatasetEntry())
        shards = prepared_shards
        if stored_manifest and stored_manifest.family == space.family:
            shards = select_resume_shards(run, stored_manifest, prepared_shards, options.metric)
        notes = []
        if shards.metadata.fingerprint != prepared_shards.metadata.fingerprint:
            notes.append("this run keeps its original features and split; a new --out would use different ones")
        warm_start = WarmStart.from_run(Path(options.init), space.family, shards, is_grown) if options.init else None
        notes += warm_start.notes if warm_start else ()
        if warm_start and (leak := warm_start.describe_molecule_leak(shards)):
            if stored_manifest is None:
                raise InputError(leak)
            notes.append(leak)
        preset_name = _resolve_preset_name(options, space, stored_manifest)
        init_settings = warm_start.settings if warm_start else {}
        space, pretraining_notes = resolve_pretrained_space(options, preset_name, shards.metadata, init_settings)
        notes += pretraining_notes
        is_gpu_scaled = stored_manifest is not None and stored_manifest.is_gpu_scaled
        inputs = cls(options, space, shards, entry, run, warm_start, stored_manifest, notes, is_gpu_scaled)
        if options.prevalence and not (
            isinstance(get_family(space.family), PairFamily)
            and (spec := PairSpec(**shards.metadata.spec)).task == "binary"
            and not spec.targets
        ):
            raise InputError("--prevalence is for molecules or pairs with one yes-or-no target")
        parameter_space = inputs.resolve_manifest().parameter_space
        get_family(space.family).check_user_code(parameter_space.build_config(parameter_space.grid_params[0]), shards)
        return inputs

    def resolve_manifest(self) -> RunManifest:
        """Return the manifest. A run resumed with the same flags keeps its stored built-in settings."""
        requested_manifest, stored_manifest = self._requested_manifest, self.stored_manifest
        if stored_manifest is None:
            return requested_manifest
        retained_fields = ["settings", "axes", "conditions", "pruning", "finals", "edition", "explores"]
        retained_fields += ["blend", "folds", "learners", "members"]
        resumed_manifest = requested_manifest.model_copy(
            update={field_name: getattr(stored_manifest, field_name) for field_name in retained_fields}
        )
        if "source" in requested_manifest.settings:  # a user's network, which must be the one that the run began with
            resumed_manifest.settings = resumed_manifest.settings | {
                name: requested_manifest.settings[name] for name in ("model", "source")
            }
        has_same_flags = (
            stored_manifest.overrides == requested_manifest.overrides
            and bool(stored_manifest.pruning) != self.options.no_prune
            and not (stored_manifest.pretrained and self.options.no_pretrained)
        )
        self.run.require_same_search(
            resumed_manifest
            if stored_manifest.edition != requested_manifest.edition and has_same_flags
            else requested_manifest
        )
        return resumed_manifest

    def list_retained_settings(self) -> list[str]:
        """Return the names of the settings in which the resumed run differs from the current space."""
        return self.stored_manifest.list_differences(self._requested_manifest) if self.stored_manifest else []

    @cached_property
    def _requested_manifest(self) -> RunManifest:
        options, space, metadata = self.options, self.space, self.shards.metadata
        preset_name = _resolve_preset_name(options, space, self.stored_manifest)
        preset, model_family = space.presets[preset_name], get_family(space.family)
        if self.is_gpu_scaled:
            preset = scale_preset_for_gpu(preset, metadata.counts["train"])
        overrides = get_learner_overrides(space.family, options.set, is_searched=True)
        if options.epochs and space.family != "boosting":
            overrides["epochs"] = options.epochs
        if space.model:
            overrides |= {"model": space.model, "source": space.source}
        blend = preset.blend if can_blend(space, preset, metadata) else None
        if self.warm_start:
            if conflicting_names := sorted(set(overrides) & set(self.warm_start.settings)):
                raise InputError(f"--init takes {', '.join(conflicting_names)} from the earlier run. Remove that --set")
            overrides |= self.warm_start.settings
        parameter_space = build_parameter_space(
            model_family.config_class,
            space.grid,
            preset,
            self.dataset_entry,
            preset_name,
            overrides,
            metadata.counts["train"],
        )
        for params in parameter_space.grid_params:
            model_family.validate_config(parameter_space.build_config(params), metadata)
        learners = build_learner_spaces(space, preset, options, metadata)
        members = {space.family: preset.members}
        members |= {
            learner: learner_preset.members for learner, learner_preset in space.learners.items() if learner in learners
        }
        return RunManifest(
            space=space.name,
            family=space.family,
            preset=preset_name,
            seed=options.seed,
            repeats=options.repeats,
            explores=True,
            is_gpu_scaled=self.is_gpu_scaled,
            settings=parameter_space.settings,
            axes=parameter_space.distributions,
            conditions=parameter_space.conditions,
            pruning=None if options.no_prune else (preset.grace, preset.factor),
            finals=None if blend else preset.finals,
            blend=blend,
            folds=blend.count_trained_folds(len(Pairs.from_shards(self.shards.drop_test_rows()).get_molecule_ids()))
            if blend
            else 0,
            learners=learners,
            members=members if blend else {},
            prevalence=options.prevalence,
            init=self.warm_start.checksum if self.warm_start else "",
            edition=hash_builtin_spaces(),
            data=metadata,
            arguments=replace(options, preset=preset_name, quiet=False).to_arguments(),
        )

    def build_plan(self, nodes: list[Node]) -> SearchPlan:
        options = self.options
        manifest = self.resolve_manifest()
        parameter_space, preset = manifest.parameter_space, self.space.presets[manifest.preset]
        picks = (
            self.dataset_entry.cold_picks
            if options.split in ("cold", "cold-both") and self.dataset_entry.cold_picks
            else self.dataset_entry.picks
        )
        initial_params = parameter_space.build_initial_params(picks if preset.picks else [], preset.start)
        resources = estimate_trial_resources(manifest, self.shards, nodes, options)
        if resources.gpus and preset.gpu_scale > 1 and not (self.stored_manifest or self.is_gpu_scaled):
            return replace(self, is_gpu_scaled=True).build_plan(nodes)
        stacking = StackPolicy.from_nodes(manifest.family, nodes, resources, options)
        configs = [parameter_space.build_config(params) for params in parameter_space.grid_params]
        has_ranges = any(isinstance(values, Range) for values in parameter_space.searched_distributions.values())
        stack_keys = {config.stack_key for config in configs}
        is_one_stack = len(stack_keys) == 1 and None not in stack_keys and not has_ranges
        stacks_per_gpu = is_one_stack and stacking.gpu_count > 0 and options.stack_size is None
        default_count = preset.get_trial_count(stacking.slot_count)
        if self.run.is_complete():
            # A search that has finished is extended only on request.
            logged_trials = self.run.read_trial_log().trials
            points = [repeats[0].params for repeats in group_repeats(logged_trials)]
            default_count = sum(parameter_space.find_nearest_params(params) == params for params in points)
        elif is_one_stack and stacking.gpu_count and options.stack_size != 1:
            default_count = len(configs)
        requested_count = (
            MAX_TRIALS if options.is_time_limited else options.trials or default_count or parameter_space.size
        )
        if requested_count == math.inf:
            raise InputError("a space with ranges has unlimited trials. Give --trials or --time-budget")
        default_params = parameter_space.find_nearest_params(preset.start[0]) if preset.start else None
        return SearchPlan(
            self,
            manifest,
            initial_params,
            default_params,
            int(min(requested_count, parameter_space.size, MAX_TRIALS)),
            resources,
            stacking,
            stacks_per_gpu,
        )


@dataclass(frozen=True)
class SearchPlan:
    inputs: SearchInputs
    manifest: RunManifest
    initial_params: list[Params]
    default_params: Params | None  # the first entry of the preset's `start`
    trial_count: int
    resources: TrialResources
    stacking: StackPolicy
    stacks_per_gpu: bool  # whether the grid is divided into one stack for each GPU

    @property
    def slot_count(self) -> int:
        return self.stacking.slot_count

    @property
    def follows_edges(self) -> bool:
        return self.manifest.explores and self.manifest.preset in EDGE_FOLLOWING_PRESETS

    @cached_property
    def stack_size(self) -> int:
        return self.get_stack_size(self.trial_count)

    def get_stack_size(self, point_count: int) -> int:
        """Return the size of the stacks in which `point_count` points of the search train."""
        config = _build_largest_config(self.manifest)
        if config.stack_key is None:
            return 1
        max_size = self.stacking.get_max_size(config, self.inputs.shards, self.stacks_per_gpu)
        return self.stacking.get_search_size(max_size, point_count, self.manifest.repeats, self.stacks_per_gpu)

    @property
    def pruning(self) -> tuple[float, float] | None:
        return (
            self.manifest.pruning if should_prune(self.trial_count * self.manifest.repeats, self.slot_count) else None
        )

    def build_fields(self, location: str) -> list[tuple[str, str]]:
        manifest, options, path = self.manifest, self.inputs.options, self.inputs.run.path
        parameter_space: ParameterSpace = manifest.parameter_space
        fixed_params = parameter_space.settings | {
            name: value
            for name, value in parameter_space.grid_params[0].items()
            if name not in parameter_space.searched_distributions
        }
        count = "as many trials as fit" if options.is_time_limited else format_count(self.trial_count, "trial")
        extent_text = (
            f"{count} from a grid of {format_count(int(parameter_space.size), 'point')}"
            if parameter_space.size < math.inf
            else f"{count} from ranges"
        )
        finals = manifest.finals
        finals_text = f"; then the top {finals.top} train again, and the tied ones form an ensemble" if finals else ""
        budget = f", within {format_duration(options.time_budget_seconds)}" if options.time_budget else ""
        pruning = "ASHA stops trials that fall behind" if self.pruning else "no pruning"
        searched_names = ", ".join(parameter_space.searched_distributions) or "all fixed"
        repeats_text = f", each with {manifest.repeats} seeds" if manifest.repeats > 1 else ""
        stack_text = f", in stacks of up to {self.stack_size}" if self.stack_size > 1 else ""
        worker_count = min(self.slot_count, self.trial_count * manifest.repeats)
        notes = list(self.inputs.notes)
        if retained_fields := self.inputs.list_retained_settings():
            notes.append(
                f"the space has changed since this run began, and the run keeps its own {', '.join(retained_fields)}. "
                "To search the space as it is now, choose another --out"
            )
        return [
            *build_data_fields(manifest.data, None if options.dry_run else path / "audit.csv"),
            *(("Note", note) for note in notes),
            ("Preset", f"{manifest.preset}: {format_params(fixed_params)}"),
            *([("Start", f"the weights of {Path(options.init)}")] if options.init else []),
            ("Search", f"{extent_text} ({searched_names}){repeats_text}{budget}; {pruning}{finals_text}"),
            *_build_blend_fields(manifest),
            ("Resources", f"{worker_count} at a time {location}, each with {self.resources}{stack_text}"),
            ("Watch", shlex.join(["tensorboard", "--logdir", str(path)])),
        ]


def _resolve_preset_name(options: SearchOptions, space: SearchSpace, stored_manifest: RunManifest | None) -> str:
    if options.preset != "auto":
        return options.preset
    name = stored_manifest.preset if stored_manifest else "quick"
    return name if name in space.presets else next(iter(space.presets))


def _build_blend_fields(manifest: RunManifest) -> list[tuple[str, str]]:
    if not manifest.blend:
        return []
    learners = ", ".join([manifest.family, *manifest.learners])
    folds = f"{manifest.folds} folds that hold out molecules{'' if manifest.data.spec.get('single') else ' and pairs'}"
    return [("Then", f"{learners} are blended and calibrated on {folds}, then trained on all non-test rows")]


def estimate_trial_resources(
    manifest: RunManifest, shards: Shards, nodes: list[Node], options: SearchOptions
) -> TrialResources:
    memory_bytes = get_family(manifest.family).estimate_memory_bytes(_build_largest_config(manifest), shards)
    return choose_trial_resources(nodes, memory_bytes, options.cpus_per_trial, options.gpus_per_trial)


def _build_largest_config(manifest: RunManifest) -> TrainConfig:
    upper_bounds = {
        name: distribution.high if isinstance(distribution, Range) else distribution[-1]
        for name, distribution in manifest.axes.items()
    }
    return manifest.parameter_space.build_config(manifest.parameter_space.drop_inactive_params(upper_bounds))


def build_data_fields(metadata: DatasetMetadata, audit_path: Path | None) -> list[tuple[str, str]]:
    counts = ", ".join(f"{count:,} {split}" for split, count in metadata.counts.items())
    fields = [("Data", f"{metadata.title}: {metadata.description}"), ("Split", f"{metadata.split}: {counts}")]
    if metadata.left_out:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in metadata.left_out.items())
        audit_text = f", listed in {audit_path}" if audit_path else ""
        fields.append(("Left out", f"{sum(metadata.left_out.values()):,} ({reasons}){audit_text}"))
    return fields + [("Note", note) for note in metadata.notes]
