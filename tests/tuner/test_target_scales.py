"""A search on a synthetic table with compound names, bounds and a target on a log scale."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from graphtune.tuner.search.resumption import select_resume_shards
from graphtune.tuner.store.run_directory import Run
from tests.samples import HEADER, ROWS, make_shards, write_csv
from tests.tuner.in_process import search_in_process, write_small_blend_space

LIMIT = 10
TABLE_ROWS = [[a, b, f"{10**y:.4g}" if 10**y < LIMIT else f">{LIMIT}", f"<i>{a}", 1 + len(a)] for a, b, y in ROWS]
TABLE_HEADER = [*HEADER, "solute name", "w"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scales")
    return search_in_process(
        space=write_small_blend_space(directory),
        data=write_csv(directory / "t.csv", TABLE_ROWS, TABLE_HEADER),
        target="energy",
        transform="log10",
        split="cold",
        learners="descriptors,boosting",
        out=directory / "run",
    )[0]


def test_the_summary_scores_the_logarithms_of_exact_values_and_counts_the_bounds(run):
    rows = pd.read_parquet(run.path / "out_of_fold.parquet").query("novelty == 'one new'")
    exact, bounds = rows[rows.relation == "="], rows[rows.relation == ">"]
    assert exact.target.tolist() == [float(TABLE_ROWS[row - 2][2]) for row in exact.row]
    scores = run.summary["cv"]["one new"]
    assert run.summary["metric"] == "one_sided_rmse"
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(np.log10(exact.blend / exact.target) ** 2)))
    assert (scores["bounds"], scores["bound_accuracy"]) == (len(bounds), (bounds.blend >= LIMIT).mean())
    by_pair = exact.groupby(["first", "second"])[["target", "blend"]].agg(lambda x: np.log10(x).mean().round(9))
    correlations = [
        group.target.corr(group.blend, "spearman")
        for _, group in by_pair.groupby("first")
        if len(group) >= 3 and group.target.nunique() > 1
    ]
    assert scores["within_spearman"] == pytest.approx(np.mean(correlations))


def test_the_report_states_the_scale_and_shows_names_as_text(run):
    page = (run.path / "report.html").read_text()
    for expected in ("on the log10 scale", "<h3>Bounds</h3>", "Ranking a molecule", "<figcaption>&lt;i&gt;"):
        assert expected in page
    assert "<i>" not in page
    picture_text = "|".join(ElementTree.fromstring(Run(run.path).read_result().pictures[0]).itertext())
    assert "to the predicted log10(energy)|" in picture_text
    assert "|<i>" in picture_text


@pytest.mark.parametrize("options", [{}, {"split": "cold"}, {"weight": "w", "metric": "mae"}])
def test_a_run_that_dropped_its_bounds_resumes_without_them(run, tmp_path, options):
    """Release 0.3.0 dropped a bound as it does any unreadable cell."""

    def prepare_rows(bound_text, **changes):
        rows = [[a, b, y if i % 20 else bound_text, 1 + len(a)] for i, (a, b, y) in enumerate(ROWS)]
        return make_shards(write_csv(tmp_path / "t.csv", rows, [*HEADER, "w"]), target="energy", **options | changes)

    stored_shards, stored_run = prepare_rows("high"), Run(tmp_path / "run")
    stored_run.path.mkdir()
    stored_shards.write_directory(stored_run.path / "shards")
    manifest = Run(run.path).read_manifest().model_copy(update={"data": stored_shards.metadata})
    selected = select_resume_shards(stored_run, manifest, prepare_rows(">10"), options.get("metric"))
    assert selected.metadata == stored_shards.metadata


def test_a_run_does_not_resume_with_another_transform(run, tmp_path):
    fresh = make_shards(write_csv(tmp_path / "t.csv", TABLE_ROWS, TABLE_HEADER), target="energy", split="cold")
    stored_run = Run(run.path)
    assert select_resume_shards(stored_run, stored_run.read_manifest(), fresh) is fresh
