"""`model/README.md`: its command runs as written, its scores are the run's, and users' text stays text."""

import re
import shlex
import shutil
import subprocess
import tarfile
from contextlib import chdir

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from safetensors.torch import save

import graphtune
from graphtune.models.prediction.saved_model import read_model, write_model
from graphtune.tuner.cli.commands import main
from graphtune.tuner.reporting.model_readme import write_model_readme
from graphtune.tuner.reporting.model_usage import format_code
from graphtune.tuner.store.run_directory import Run
from tests.samples import ROWS, make_custom_network_space, read_csv, write_csv
from tests.test_released_formats import FINISHED, FIXTURES
from tests.tuner.in_process import search_in_process, use_in_process_worker, write_small_blend_space

MARKDOWN = MarkdownIt("commonmark").enable("table")
TARGET = "<b>y</b> | [link](http://example.com)"
CONDITION, CATEGORY_COLUMN = "T `$(touch injected)` ```", "=it's\n# phase"
CATEGORIES = ["=liquid'; touch injected; '", "@*solid*"]


def read_readme(model_directory):
    return (model_directory / "README.md").read_text()


def read_command(model_directory):
    (command,) = [token.content for token in MARKDOWN.parse(read_readme(model_directory)) if token.type == "fence"]
    return command


def run_command(model_directory):
    """Return the predicted row. A shell runs the command, and this process runs its `graphtune` arguments."""
    script = "graphtune() { printf '%s\\n' \"$@\"; }\n" + read_command(model_directory)
    arguments = subprocess.check_output(["sh", "-c", script], cwd=model_directory, text=True).splitlines()
    with chdir(model_directory):
        assert main(arguments) == 0
    (row,) = read_csv(model_directory / "example-predictions.csv")
    assert row["error"] == ""
    return row


def unpack_run(name, directory):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return Run(directory / "run")


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    directory = tmp_path_factory.mktemp("readme")
    rows = [[a, b, 280 + 10 * (i % 5), CATEGORIES[i % 2], y] for i, (a, b, y) in enumerate(ROWS)]
    return {
        "space": write_small_blend_space(directory),
        "data": write_csv(directory / "_t_.csv", rows, ["solute", "solvent", CONDITION, CATEGORY_COLUMN, TARGET]),
        "target": TARGET,
        "extra": [CONDITION, CATEGORY_COLUMN],
        "learners": "boosting",
    }


@pytest.fixture(scope="module")
def run(options):
    return search_in_process(**options, out=options["data"].with_name("run"))[0]


@pytest.mark.parametrize("name", FINISHED)
def test_the_command_runs_for_every_kind_of_model(name, tmp_path):
    run = unpack_run(name, tmp_path)
    write_model_readme(run.path / "model", run.read_manifest(), run.read_result())
    assert all(value for column, value in run_command(run.path / "model").items() if column.startswith("prediction"))
    assert f" is {run.summary['best']['test'][run.summary['metric']]:.4g}" in read_readme(run.path / "model")
    assert "--trust-code" not in read_command(run.path / "model")


def test_the_command_runs_for_a_few_shot_model_of_nodes(tmp_path):
    run = unpack_run("0.2.0/prodigy", tmp_path)
    model = graphtune.load(run)
    model.metadata.spec = model.metadata.spec.model_copy(update={"on_edges": False, "headings": ("item", "kind")})
    files = read_model(run.path / "model")[1]
    files["weights.safetensors"] = save(model.build_network(model.metadata.configs[0]).state_dict())
    write_model(run.path / "model", model.metadata, files)
    write_model_readme(run.path / "model", run.read_manifest(), run.read_result())
    assert run_command(run.path / "model")["prediction"] in ("class 1", "class 2")


def test_the_command_trusts_a_custom_network_and_says_so(tmp_path):
    space, table = make_custom_network_space(tmp_path), write_csv(tmp_path / "t.csv")
    run, _ = search_in_process(space=space, data=table, learners="model", preset="paper", out=tmp_path / "run")
    assert "custom code" in read_readme(run.path / "model")
    assert run_command(run.path / "model")["prediction"]


def test_the_command_loads_a_model_whose_family_is_not_built_in(tmp_path, monkeypatch, capsys):
    run, family = unpack_run("0.2.0/rest", tmp_path), "graphtune.models.rest.family:RestFamily"
    metadata = graphtune.load(run).metadata.model_copy(update={"family": family})
    write_model(run.path / "model", metadata, read_model(run.path / "model")[1])
    write_model_readme(run.path / "model", run.read_manifest().model_copy(update={"family": family}), run.read_result())
    monkeypatch.chdir(run.path / "model")
    program, flag, source = shlex.split(read_command(run.path / "model"))
    exec(source)
    assert (program, flag) == ("python", "-c")
    assert capsys.readouterr().out.startswith("<REST model")


def test_the_scores_are_those_of_the_summary_and_name_their_rows(run):
    rows = re.findall(r"^\| (Test|Out-of-fold) \| `(.+)` \| (\d+) \| (\S+) \|", read_readme(run.path / "model"), re.M)
    summary = run.summary
    sources = {"Test": ("by_novelty", "by_new_role"), "Out-of-fold": ("cv", "cv_by_new_role")}
    assert rows == [
        (source, name, str(scores["rows"]), f"{scores['rmse']:.4g}")
        for source, keys in sources.items()
        for key in keys
        for name, scores in summary[key].items()
    ]
    assert "Training covered 280 to 320" in read_readme(run.path / "model")


def test_users_text_is_neither_markup_nor_a_command_nor_a_formula(run, tmp_path):
    model_directory = shutil.copytree(run.path / "model", tmp_path / "model")
    tokens = [child for token in MARKDOWN.parse(read_readme(model_directory)) for child in token.children or ()]
    assert {token.type for token in tokens} == {"text", "softbreak", "code_inline"}
    assert {"_t_.csv", TARGET, CONDITION, *CATEGORIES} <= {token.content for token in tokens}
    assert "category" not in run_command(model_directory)["warning"]
    assert not (model_directory / "injected").exists()
    (example,) = read_csv(model_directory / "example.csv")
    assert not any(cell.startswith(("=", "@")) for cell in (*example, *example.values()))


@given(st.text("`ab *<|\\[]#", min_size=1).filter(lambda text: text == text.strip()))
def test_a_code_span_holds_exactly_its_text(text):
    (token,) = MARKDOWN.parseInline(format_code(text))[0].children
    assert (token.type, token.content) == ("code_inline", text)


def test_synthetic_data_and_a_transform_are_named(run, tmp_path):
    assert "data is synthetic" not in read_readme(run.path / "model")
    manifest, metadata = run.read_manifest(), graphtune.load(run).metadata
    manifest.data = manifest.data.model_copy(update={"synthetic": True})
    metadata.spec = metadata.spec.model_copy(update={"transform": "log10"})
    write_model(tmp_path / "model", metadata, read_model(run.path / "model")[1])
    write_model_readme(tmp_path / "model", manifest, run.read_result())
    assert "data is synthetic" in read_readme(tmp_path / "model")
    assert f"`log10({TARGET})`" in read_readme(tmp_path / "model")


def test_a_refitted_model_says_that_the_scores_are_not_its_own(run, tmp_path):
    with use_in_process_worker():
        model_directory = graphtune.refit(run, tmp_path / "final", quiet=True)
    assert "no test score of its own" in read_readme(model_directory)
    assert "no test score of its own" not in read_readme(run.path / "model")
    assert run_command(model_directory)["prediction"]


def test_an_edited_or_deleted_readme_is_kept_so_and_the_model_loads(run, options, tmp_path):
    path = shutil.copytree(run.path, tmp_path / "run")
    (path / "model/README.md").write_text("edited")
    (path / "assessment.json").unlink()  # the model is then evaluated again, and not saved again
    search_in_process(**options, out=path)
    assert read_readme(path / "model") == "edited"
    (path / "model/README.md").unlink()
    search_in_process(**options, out=path)
    assert not (path / "model/README.md").exists()
    assert graphtune.load(path).metadata == graphtune.load(run).metadata
