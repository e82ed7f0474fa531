"""The epochs and the batch size that a preset derives from the number of training rows."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphtune.models.config import TrainConfig
from graphtune.search_spaces.schema import DatasetEntry, Preset
from graphtune.tuner.parameter_space import build_parameter_space


def derive_settings(row_count, **preset_keys):
    return build_parameter_space(TrainConfig, {}, Preset(**preset_keys), DatasetEntry(), "", {}, row_count).settings


@pytest.mark.parametrize(
    ("row_count", "preset_keys", "epochs", "batch_size"),
    [
        (2500, {}, 60, 64),
        (2500, {"max_epochs": 40}, 40, 64),
        (2500, {"max_steps": 600}, 60, 250),
        (2500, {"max_steps": 1}, 60, 512),
        (100, {"max_steps": 600}, 60, 32),
        (1_000_000, {"max_steps": 600}, 3, 512),
    ],
)
def test_the_limits_set_the_epochs_and_the_batch_size(row_count, preset_keys, epochs, batch_size):
    assert derive_settings(row_count, examples=200_000, **preset_keys) == {"epochs": epochs, "batch_size": batch_size}


@given(st.integers(1, 50_000))
def test_no_table_exceeds_max_steps_below_the_largest_batch_size(row_count):
    settings = derive_settings(row_count, examples=200_000, max_steps=480)
    step_count = settings["epochs"] * math.ceil(row_count / settings["batch_size"])
    assert step_count <= 480 or settings["batch_size"] == 512
