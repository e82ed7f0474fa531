"""Which learners a search of molecules trains, and with what settings."""

from graphtune.datasets.shards import DatasetMetadata
from graphtune.errors import InputError, make_unknown_name_error
from graphtune.models.family import get_family
from graphtune.models.pairs.family import PairFamily
from graphtune.search_spaces.schema import USER_NETWORK, DatasetEntry, Preset, SearchSpace, load_space
from graphtune.tuner.parameter_space import build_parameter_space
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.overrides import get_learner_overrides
from graphtune.tuner.store.documents import LearnerSpace


def resolve_space(options: SearchOptions, pretrained: bool = False) -> SearchSpace:
    """Load `options.space`. If `--learners` omits the space's searched learner, search the first one listed."""
    space = load_space(options.space, pretrained=pretrained)
    if options.learners and not space.learners:
        raise InputError(
            f"--learners is for molecules and their pairs, and the {space.name} space has one kind of model"
        )
    for name in options.learners:
        if name not in _list_available_learners(space):
            raise make_unknown_name_error("learner", name, _list_available_learners(space))
    if options.learners and space.family not in options.learners:
        return load_space(options.space, options.learners[0], pretrained)
    return space


def can_blend(space: SearchSpace, preset: Preset, metadata: DatasetMetadata) -> bool:
    return isinstance(get_family(space.family), PairFamily) and bool(
        preset.blend and metadata.spec.get("features", {}).get("descriptors")
    )


def build_learner_spaces(
    space: SearchSpace, preset: Preset, options: SearchOptions, metadata: DatasetMetadata
) -> dict[str, LearnerSpace]:
    """Return the spaces of the other learners. `--set LEARNER.KEY=VALUE` overrides settings; `--epochs` is a cap."""
    requested_names = options.learners or (
        _list_available_learners(space) if can_blend(space, preset, metadata) else []
    )
    names = [name for name in _list_available_learners(space) if name in requested_names and name != space.family]
    if names and not can_blend(space, preset, metadata):
        raise InputError("several --learners need molecules, and the quick or best preset")
    for key in options.set:
        if "." in key and key.partition(".")[0] not in (space.family, *names):
            raise make_unknown_name_error("learner in --set", key.partition(".")[0], [space.family, *names])
    learner_spaces: dict[str, LearnerSpace] = {}
    for name, learner_preset in space.learners.items():
        if name not in names or name == "model":
            continue
        overrides = get_learner_overrides(name, options.set)
        parameter_space = build_parameter_space(
            get_family(name).config_class, {}, learner_preset, DatasetEntry(), "", overrides, metadata.counts["train"]
        )
        searched_keys = [key for key in overrides if key in parameter_space.searched_distributions]
        if searched_keys and preset.blend and preset.blend.trials == 1:
            raise InputError(
                f"--set {name}.{searched_keys[0]} has several values, and this preset searches only {space.family}. "
                f"Give one value, or add --preset best or --learners {name}"
            )
        settings = parameter_space.settings
        if options.epochs and "epochs" in settings:
            settings = settings | {"epochs": min(int(settings["epochs"]), options.epochs)}
        default_params = parameter_space.find_nearest_params(next(iter(learner_preset.start), {}))
        learner_spaces[name] = LearnerSpace(
            family=name, settings=settings, axes=parameter_space.distributions, first_guess=default_params
        )
    return learner_spaces


def _list_available_learners(space: SearchSpace) -> list[str]:
    return list(dict.fromkeys([space.family, *(name for name in space.learners if name != USER_NETWORK)]))
