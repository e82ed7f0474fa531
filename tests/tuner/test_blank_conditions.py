"""A synthetic condition with blanks and a unit, from the search to every use of the model."""

import numpy as np
import pytest

import graphtune
from graphtune import InputError
from tests.samples import ROWS, read_csv, write_csv
from tests.tuner.in_process import search_in_process, write_small_blend_space

HEADER = ["solute", "solvent", "T", "yield"]


def test_a_blank_condition_works_from_search_to_explanation(tmp_path):
    # A blank has its own effect, which imputing the mean of 20 and 60 would hide.
    effects = {"20 °C": 0, "60 °C": 10, "": 60}
    rows = [[a, b, cell, f"{y + effect:.2f}%"] for a, b, y in ROWS[40:] for cell, effect in effects.items()]
    path = write_csv(tmp_path / "table.csv", rows, HEADER)
    search_in_process(
        space=write_small_blend_space(tmp_path), data=path, target="yield", extra="T", out=tmp_path / "run"
    )
    model = graphtune.load(tmp_path / "run")
    assert model.metadata.extra_range == [(20, 60)]
    details = model.predict_details([("CCO", "O", cell) for cell in (None, "40 °C", 40, "313 K")])
    missing, with_unit, bare, _ = details["prediction"]
    assert with_unit == bare
    assert missing > bare + 5
    assert 'expected "°C"' in details["error"][3]
    model.screen(["CCO"], ["O"], tmp_path / "screen.csv", conditions={"T": ["", "40 °C"]})
    assert [float(row["prediction"]) for row in read_csv(tmp_path / "screen.csv")] == pytest.approx(
        [missing, bare], abs=1e-3
    )
    assert model.explain("CCO", "O", conditions={"T": ""}).svg()
    scores = graphtune.score(model.directory, path)
    assert scores["rows"] == len(rows)
    assert np.isfinite(scores["scores"]["rmse"])
    mixed_units = write_csv(
        tmp_path / "new.csv", [["CCO", "O", 40, "°C"], ["CCO", "O", 313, "K"]], [*HEADER[:3], "T_unit"]
    )
    with pytest.raises(InputError, match="several units"):
        model.predict_file(mixed_units, tmp_path / "out.csv")
