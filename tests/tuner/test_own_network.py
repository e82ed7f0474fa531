"""A user's own network, from its space file to the saved model."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import graphtune
from graphtune import InputError
from graphtune.tuner.cli.commands import main
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs
from graphtune.tuner.store.run_directory import Run
from tests.samples import EXAMPLES_DIRECTORY, make_custom_network_space, write_csv
from tests.test_project import read_code_blocks
from tests.tuner.in_process import search_in_process, use_in_process_worker
from tests.tuner.processes import SearchProcess, filter_events, read_log_records

SMALL_OPTIONS = {"learners": "model,boosting", "epochs": 6, "trials": 2, "set": {"width": 16, "boosting.trees": 40}}
NETWORK = """import torch
from torch_geometric.nn import MessagePassing, global_add_pool

class Sum(MessagePassing):
    def forward(self, x, edge_index, edge_attr):
        return self.propagate(edge_index, x=x, edge_attr=edge_attr)

    def message(self, x_j, edge_attr):
        return torch.cat([x_j, edge_attr], 1)

class Net(torch.nn.Module):
    def __init__(self, shape, dropout=0.0):
        super().__init__()
        self.layer, self.dropout = Sum(), torch.nn.Dropout(dropout)
        self.head = torch.nn.LazyLinear(shape.outputs)

    def forward(self, molecules, conditions):
        sums = [global_add_pool(self.layer(m.x, m.edge_index, m.edge_attr), m.batch) for m in molecules]
        return self.head(self.dropout(torch.cat(sums, 1)))
"""


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    directory = tmp_path_factory.mktemp("custom")
    return {
        "space": make_custom_network_space(directory, blend={"folds": 3}),
        "data": write_csv(directory / "t.csv"),
        **SMALL_OPTIONS,
    }


@pytest.fixture(scope="module")
def run(options):
    return search_in_process(**options, out=options["data"].with_name("run"))[0]


@pytest.mark.soak
def test_a_real_search_killed_and_interrupted_in_its_folds_equals_an_undisturbed_one(run, options, tmp_path):
    out, arguments = tmp_path / "run", SearchOptions(**options, max_concurrent=1).to_arguments()[4:]

    def start_search():
        return SearchProcess(options["data"], out, *arguments, space=options["space"], sizes=())

    def read_fold_end_records():
        return filter_events(read_log_records(out / "folds"), "end")

    with start_search() as first:
        first.wait_until(lambda _: len(read_fold_end_records()) >= 2)
        first.driver.kill()
    before = read_fold_end_records()
    with start_search() as second:
        second.wait_until(lambda _: len(read_fold_end_records()) > len(before))
        os.killpg(second.driver.pid, signal.SIGINT)
        assert "same command to resume" in second.wait_for_exit(130)
    assert Run(out).summary["status"] == "interrupted"
    assert np.isfinite(graphtune.load(out, trust_code=True).predict([("CCO", "O")])).all()

    _, worker = search_in_process(**options, out=out)
    assert worker.trials == []
    assert (read_fold_end_records()[: len(before)], len(read_fold_end_records())) == (before, 2 * (3 + 1))
    for name in ("model.json", "dmpnn.py"):  # model.json holds the checksums of the weights
        assert (out / "model" / name).read_bytes() == (run.path / "model" / name).read_bytes()


@pytest.mark.parametrize(
    "command",
    [
        "predict RUN t.csv --out out.csv",
        "score RUN t.csv",
        "screen RUN list.smi list.smi --out out.csv",
        "explain RUN CCCO O --out out.json",
        "refit RUN --out final",
        "evaluate RUN --repeats 1",
    ],
)
def test_a_command_runs_the_models_code_only_with_trust_code(run, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run.path, "RUN")
    write_csv(Path("t.csv"))
    Path("list.smi").write_text("CCO\nO\n")
    with use_in_process_worker() as worker:
        assert (main(command.split()), worker.trials, worker.stage_trainings) == (2, [], [])
        assert "--trust-code" in capsys.readouterr().err
        assert main([*command.split(), "--trust-code"]) == 0


def test_an_edited_manifest_does_not_bypass_trust_code(run, tmp_path):
    out = shutil.copytree(run.path, tmp_path / "run")
    assert main(["report", str(out)]) == 0
    manifest = json.loads((out / "run.json").read_text())
    (out / "run.json").write_text(json.dumps(manifest | {"family": "cgib"}))
    with use_in_process_worker(), pytest.raises(InputError, match="--trust-code"):
        graphtune.refit(out, tmp_path / "final")
    manifest["learners"]["boosting"]["family"] = "some.module:Class"
    (out / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"damaged: learners\.boosting\.family"):
        Run(out).read_manifest()


def test_the_same_file_is_the_same_search_and_a_changed_one_is_another(run, options, tmp_path):
    request = options | {"space": make_custom_network_space(tmp_path, blend={"folds": 3}), "out": tmp_path / "run"}
    shutil.copytree(run.path, request["out"])
    assert search_in_process(**request)[1].stage_trainings == []
    (tmp_path / "dmpnn.py").write_text((tmp_path / "dmpnn.py").read_text().replace("/ 10", "/ 20"))
    with pytest.raises(InputError, match="different source"):
        search_in_process(**request)


def make_search_options(directory, source=NETWORK, model="nets.py:Net", grid="{}"):
    (directory / "nets.py").write_text(source)
    (directory / "custom.yaml").write_text(f"extends: solvation\nmodel: {model}\ngrid: {grid}")
    return {"space": directory / "custom.yaml", "data": write_csv(directory / "t.csv"), "out": directory / "run"}


def test_a_message_passing_layer_a_lazy_layer_and_a_range_of_a_keyword_work(tmp_path):
    request = make_search_options(tmp_path, grid="{dropout: {low: 0, high: 0.5}}")
    run, worker = search_in_process(**request, learners="model", preset="paper", trials=2)
    assert all(0 < training.config.keywords["dropout"] <= 0.5 for training in worker.trials)
    (tmp_path / "nets.py").unlink()
    assert np.isfinite(graphtune.load(run, trust_code=True).predict([("CCO", "O")])).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import torch\n", "import torch\nimport missing\n", r"at line 2: import missing\nModuleNotFoundError"),
        ("class Sum(MessagePassing):", "class Sum(MessagePassing)", r"at line 4: class Sum\(.*\nSyntaxError"),
        ("self, molecules, conditions", "self, molecules", r"forward\(\) takes 2 positional arguments but 3"),
        ("self, shape, dropout=0.0", "self", r"__init__\(\) takes 1 positional argument but 2"),
        ("LazyLinear(shape.outputs)", "LazyLinear(3)", r"here \[7, 1\], and returned \[7, 3\]"),
        ("LazyLinear(shape.outputs)", "Linear(5, 1)", r"at line 19: return self.head\(.*\nRuntimeError: .*mat1"),
        ("[x_j, edge_attr], 1", "[x_j, edge_attr], 0", r"at line 9: return torch.cat"),
        ("class Net(", "class Other(", "defines no Net"),
    ],
)
def test_a_broken_network_gets_one_message_before_anything_starts(tmp_path, capsys, old, new, message):
    request = SearchOptions(**make_search_options(tmp_path, NETWORK.replace(old, new)))
    assert main(["search", *request.to_arguments()]) == 2
    error = capsys.readouterr().err
    assert re.search(message, error), error
    assert "nets.py:Net" in error
    assert len(error.splitlines()) <= 2
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"grid": "{widht: [8]}"}, "unexpected keyword argument 'widht'"),
        ({"model": "lost.py:Net"}, "cannot read the model"),
        ({"model": "nets.py"}, "FILE.py:Class"),
    ],
)
def test_a_wrong_name_in_the_space_is_named(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        SearchInputs.from_options(SearchOptions(**make_search_options(tmp_path, **overrides)))


def test_the_manuals_network_passes_its_trial_batch(tmp_path):
    request = make_search_options(tmp_path, *read_code_blocks("own-network.md", "python"))
    request["space"].write_text(*read_code_blocks("own-network.md", "yaml"))
    assert SearchInputs.from_options(SearchOptions(**request)).resolve_manifest().parameter_space.size == 4


@pytest.mark.parametrize("name", ["attentive_fp", "dmpnn"])
def test_an_examples_space_plans_four_trials_and_a_blend(tmp_path, capsys, name):
    table = write_csv(tmp_path / "t.csv")
    graphtune.search(EXAMPLES_DIRECTORY / f"{name}.yaml", data=table, dry_run=True, out=tmp_path / "run")
    plan = capsys.readouterr().out
    assert all(
        text in plan
        for text in ("4 trials from a grid of 4 points (lr, width)", "model, descriptors, fingerprint, boosting")
    )
    assert "import torch" not in plan


def test_a_list_of_integers_and_floats_gives_floats(tmp_path):
    request = make_search_options(tmp_path, grid="{dropout: [0, 0.1]}")
    run, _ = search_in_process(**request, learners="model", preset="paper")
    assert repr(run.read_manifest().axes["dropout"]) == "[0.0, 0.1]"
