"""Decides which learners of a search start from pre-trained weights."""

from collections.abc import Mapping
from typing import Any

from graphtune.datasets.graphs.compatibility import get_molecule_features
from graphtune.datasets.shards import DatasetMetadata
from graphtune.models.family import get_family
from graphtune.models.pairs.learners.config import PretrainableConfig
from graphtune.search_spaces.schema import DatasetEntry, SearchSpace
from graphtune.tuner.parameter_space import ParameterSpace, build_parameter_space
from graphtune.tuner.search.learners import resolve_space
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.overrides import get_learner_overrides

PAPER_PRESET = "paper"


def resolve_pretrained_space(
    options: SearchOptions, preset_name: str, metadata: DatasetMetadata, init_settings: Mapping[str, Any]
) -> tuple[SearchSpace, list[str]]:
    """Return the space with its `pretrained` section applied to each learner that fits the weights, and any notes.

    `init_settings` is the architecture that --init gives the searched learner.
    """
    space, candidate = resolve_space(options), resolve_space(options, pretrained=True)
    has_roles = get_molecule_features(metadata.spec) is not None and metadata.spec.get("ordered")
    entry = space.datasets.get(metadata.name, DatasetEntry())
    if (
        options.no_pretrained
        or preset_name == PAPER_PRESET
        or not (has_roles and entry.pretrained)
        or candidate == space
    ):
        return space, []
    row_count, changed_names = metadata.counts["train"], []
    learners = dict(candidate.learners)
    for name, preset in candidate.learners.items():
        if name != space.family and preset != space.learners[name]:
            config_class, overrides = get_family(name).config_class, get_learner_overrides(name, options.set)
            if not _fits_weights(
                build_parameter_space(config_class, {}, preset, DatasetEntry(), "", overrides, row_count)
            ):
                learners[name] = space.learners[name]
                changed_names.append(name)
    searched = build_parameter_space(
        get_family(space.family).config_class,
        candidate.grid,
        candidate.presets[preset_name],
        entry,
        preset_name,
        {**get_learner_overrides(space.family, options.set, is_searched=True), **init_settings},
        row_count,
    )
    if not _fits_weights(searched):
        candidate = space
        changed_names.insert(0, space.family)
    notes = [
        f"{name} starts from random weights, since its architecture here differs from that of the pre-trained ones"
        for name in changed_names
        if name in (options.learners or changed_names)
    ]
    return candidate.model_copy(update={"learners": learners}), notes


def _fits_weights(space: ParameterSpace) -> bool:
    """Return whether every point of `space` that names pre-trained weights has their architecture."""
    return all(
        config.fits_pretrained_weights()
        and not config.get_architecture_settings() & space.searched_distributions.keys()
        for config in map(space.build_config, space.grid_params)
        if isinstance(config, PretrainableConfig) and config.pretrained
    )
