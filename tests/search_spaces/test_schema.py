import pytest

from graphtune import InputError
from graphtune.datasets.catalogue import DATASETS
from graphtune.models.family import get_family
from graphtune.search_spaces.schema import list_space_names, load_space
from graphtune.tuner.parameter_space import build_parameter_space


@pytest.mark.parametrize("name", list_space_names())
def test_every_preset_begins_with_its_start_params(name):
    space = load_space(name)
    for dataset, entry in space.datasets.items():
        for preset_name, preset in space.presets.items():
            parameter_space = build_parameter_space(
                get_family(space.family).config_class, space.grid, preset, entry, preset_name, {}, 5000
            )
            for start_params, params in zip(
                preset.start, parameter_space.build_initial_params([], preset.start), strict=True
            ):
                config, free_names = (
                    parameter_space.build_config(params),
                    set(start_params) - set(entry.settings.get(preset_name, {})),
                )
                assert all(getattr(config, key) == start_params[key] for key in free_names), (dataset, preset_name)


@pytest.mark.parametrize("name", [name for name in list_space_names() if load_space(name).family == "cgib"])
def test_every_preset_builds_the_papers_grid_with_its_picks_on_it(name):
    space = load_space(name)
    for dataset, entry in space.datasets.items():
        assert dataset in DATASETS
        for preset_name in ("quick", "paper"):
            parameter_space = build_parameter_space(
                get_family(space.family).config_class,
                space.grid,
                space.presets[preset_name],
                entry,
                preset_name,
                {},
                5000,
            )
            assert len(parameter_space.grid_params) == 140
            assert all(pick in parameter_space.grid_params for pick in (*entry.picks, *entry.cold_picks))


def test_a_users_space_changes_only_what_it_names(tmp_path):
    (tmp_path / "custom.yaml").write_text(
        "extends: solvation\ngrid: {lr: [1e-3]}\npresets: {quick: {settings: {dim: 8}}}"
    )
    space, parent = load_space(str(tmp_path / "custom.yaml")), load_space("solvation")
    assert (space.name, space.roles, space.grid["beta"]) == ("custom", parent.roles, parent.grid["beta"])
    assert space.presets["quick"].settings == parent.presets["quick"].settings | {"dim": 8}


@pytest.mark.parametrize(
    ("text", "message"),
    [("extends: ddi\ngrdi: {}", "grdi"), ("[", "cannot read"), ("- a", "mapping"), ("extends: dd", '"ddi"')],
)
def test_a_bad_space_file_is_refused(tmp_path, text, message):
    (tmp_path / "custom.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_space(str(tmp_path / "custom.yaml"))
