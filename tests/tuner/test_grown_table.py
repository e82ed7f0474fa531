"""`--init RUN` on a table that has grown since RUN. All tables are synthetic."""

import itertools
import random
import shutil
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
import safetensors.numpy

import graphtune
from graphtune import InputError
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.molecules import compute_scaffold
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.prepare import prepare_shards
from graphtune.models.family import get_family
from graphtune.tuner.search.grown_table import prepare_grown_shards
from graphtune.tuner.search.training_record import TrainingRecord
from graphtune.tuner.search.warm_start import require_no_leakage
from tests.samples import HEADER, MIXTURE_HEADER, make_mixture_rows, write_csv
from tests.tuner.in_process import search_in_process, write_small_blend_space

# Canonical SMILES. Each ring size is a scaffold.
SOLUTES = [f"{group}C1{'C' * size}C1" for size in range(1, 21) for group in ("F", "Cl", "Br")]
SOLVENTS = ["O", "CO", "CCO", "CC#N"]
FAMILY = get_family("cgib")


def make_rows(solutes, solvents=SOLVENTS):
    return [[a, b, len(a) / 3 + len(b) + ord(a[0]) / 50] for a in solutes for b in solvents]


def index_splits(shards):
    """The split of each set of molecules."""
    pairs = Pairs.from_shards(shards)
    keys = (frozenset(pairs.names[index] for index in row) for row in pairs.members.tolist())
    return dict(zip(keys, pairs.to_columns()["split"], strict=True))


def list_molecules(shards, split):
    return set().union(*(key for key, name in index_splits(shards).items() if name == split))


class UntrainedRun:
    """The files of a run that determine the split of a grown table, without the time that training takes."""

    def __init__(self, path, rows, header=HEADER, init=None, **options):
        path.mkdir()
        config = DatasetConfig(data=write_csv(path / "t.csv", rows, header), roles=("solute", "solvent"), **options)
        self.shards, self.initial_weights, self.family = prepare_shards(config), None, "cgib"
        if init:
            with patch("graphtune.tuner.search.grown_table.Run", return_value=init):
                grown_shards = prepare_grown_shards(path, "cgib", config, self.shards)
            self.shards, self.is_grown = grown_shards or self.shards, grown_shards is not None
            record = TrainingRecord.from_run(init, FAMILY, self.shards, includes_validation=not self.is_grown)
            self.initial_weights = safetensors.numpy.save(dict(record.hashes))
        self.splits = index_splits(self.shards)

    def read_manifest(self):
        return self

    def read_shards(self):
        return self.shards

    def read_initial_weights(self):
        return self.initial_weights


@pytest.fixture
def make_run(tmp_path):
    numbers = itertools.count()
    return lambda *arguments, **options: UntrainedRun(tmp_path / str(next(numbers)), *arguments, **options)


def test_a_few_new_pairs_are_trained_on_whatever_the_order_the_seed_and_the_corrections(make_run):
    rows, new_rows = make_rows(SOLUTES[:30]), make_rows(SOLUTES[30:33], ["O"])
    first = make_run(rows)
    edited_rows = [[a, b, y + 1] for a, b, y in rows[5:]] + new_rows
    second = make_run(random.Random(0).sample(edited_rows, len(edited_rows)), init=first, seed=7)
    expected = {frozenset(row[:2]): first.splits.get(frozenset(row[:2]), "train") for row in edited_rows}
    assert second.splits == expected
    assert second.shards.metadata.counts == Counter(expected.values())
    assert second.shards.metadata.notes[-1].endswith("3 new rows: 3 train, 0 val, 0 test")
    assert make_run(edited_rows, init=first, seed=7).shards.metadata == second.shards.metadata


def test_a_new_row_of_a_held_out_pair_or_of_its_salt_joins_that_split(make_run):
    amines = ["C" * length + "N" for length in range(1, 21)]
    first = make_run(rows := [[*row, 280] for row in make_rows(amines)], header := [*HEADER, "T"], extra=("T",))
    test = Pairs.from_shards(first.shards).select_split("test").to_columns()
    amine, solvent = test["first"][0], test["second"][0]
    rows += [[amine, solvent, 1, 300], [f"{amine}.Cl", solvent, 2, 280], ["CS", solvent, 3, 280]]
    second = make_run(rows, header, extra=("T",), init=first)
    assert second.splits[frozenset([f"{amine}.Cl", solvent])] == "test"
    assert "3 new rows: 1 train, 0 val, 2 test. A row is held out if" in second.shards.metadata.notes[-1]


def test_a_table_that_grew_tenfold_holds_out_about_a_tenth_of_its_new_pairs(make_run):
    first = make_run(make_rows(SOLUTES[:6]))
    second = make_run(make_rows(SOLUTES), init=first)
    assert first.splits.items() <= second.splits.items()
    assert [second.shards.metadata.counts[split] for split in ("val", "test")] == pytest.approx([24, 24], abs=5)


@pytest.mark.parametrize("split", ["cold", "cold-both", "scaffold"])
@pytest.mark.parametrize("solute_count", [33, 60], ids=["small growth", "large growth"])
def test_no_held_out_unit_reaches_training(make_run, split, solute_count):
    def list_units(run, name):
        return {compute_scaffold(x) if split == "scaffold" else x for x in list_molecules(run.shards, name)}

    all_pairs = random.Random(0).sample(list(itertools.combinations(range(60), 2)), 900)
    rows = [[SOLUTES[a], SOLUTES[b], a + b] for a, b in all_pairs if b < solute_count]
    first_rows = [row for row in rows[20:] if row[1] in SOLUTES[:30]]
    first = make_run(first_rows, split=split, ordered=False)
    second = make_run(rows, init=first, ordered=False)  # the kind of split is inherited too
    assert second.shards.metadata.split == split
    assert first.splits.items() <= second.splits.items()
    train_units = list_units(second, "train")
    for name in ("val", "test"):
        held_out_units = list_units(first, name) - list_units(first, "train")
        assert held_out_units
        assert not held_out_units & train_units
        assert (list_units(second, name) - train_units > held_out_units) == (solute_count == 60)
    for key in (key for key, name in second.splits.items() if name != "train"):
        is_unseen = [(compute_scaffold(x) if split == "scaffold" else x) not in train_units for x in key]
        assert all(is_unseen) if split == "cold-both" else any(is_unseen)
    dropped_numbers = [index + 2 for index, row in enumerate(rows) if frozenset(row[:2]) not in second.splits]
    assert second.shards.tables["audit"]["row"].to_pylist() == dropped_numbers
    assert sum(second.shards.metadata.left_out.values()) == len(dropped_numbers) > 0


def test_another_kind_of_split_is_refused(make_run):
    first = make_run(make_rows(SOLUTES[:30]))
    with pytest.raises(InputError, match="Give --split random, or leave out --init"):
        make_run(make_rows(SOLUTES[:31]), init=first, split="cold")


def test_removing_the_test_rows_is_refused(make_run):
    first = make_run(rows := make_rows(SOLUTES[:30]))
    with pytest.raises(InputError, match="the test split would have fewer than two"):
        make_run([row for row in rows if first.splits[frozenset(row[:2])] != "test"], init=first)


@pytest.mark.parametrize("split", ["random", "cold"])
def test_a_chain_never_holds_out_what_an_earlier_run_trained_on(make_run, split):
    first = make_run(make_rows(SOLUTES[:40]), split=split)
    second = make_run(make_rows(SOLUTES[18:42]), init=first)
    third = make_run(make_rows(SOLUTES), init=second)
    assert second.is_grown
    assert third.is_grown
    assert {third.splits[key] for key, name in first.splits.items() if name == "train"} == {"train"}
    assert second.splits.items() <= third.splits.items()


def test_mixtures_and_single_molecules_keep_their_splits(make_run):
    rows = make_mixture_rows()
    options = {"component": (("smiles_1", "x1"), ("smiles_2", "x2")), "extra": ("T",), "ordered": False}
    first = make_run(rows[8:], MIXTURE_HEADER, **options)
    second = make_run(rows, MIXTURE_HEADER, init=first, **options)
    assert second.splits == dict.fromkeys([frozenset(["O", "CO"]), frozenset(["O", "CCO"])], "train") | first.splits
    rows = [[smiles, len(smiles)] for smiles in SOLUTES]
    for split in ("random", "scaffold"):
        first = make_run(rows[9:], ["smiles", "y"], examples="graphs", split=split)
        second = make_run(rows, ["smiles", "y"], examples="graphs", split=split, init=first, seed=1)
        assert second.splits == {frozenset([smiles]): "train" for smiles in SOLUTES[:9]} | first.splits


def test_sampled_negatives_are_kept_unless_they_became_positives(make_run):
    def index_labels(run):
        columns = Pairs.from_shards(run.shards).to_columns()
        pairs = map(frozenset, zip(columns["first"], columns["second"], strict=True))
        return dict(zip(pairs, columns["target"], strict=True))

    rows = random.Random(0).sample(list(itertools.combinations(SOLUTES[:25], 2)), 80)
    options = {"header": ["first", "second"], "target": "none", "ordered": False}
    first = make_run(rows, **options)
    new_positive = next(key for key, label in index_labels(first).items() if not label)
    second = make_run([*rows, sorted(new_positive), SOLUTES[24:26]], init=first, **options)
    assert first.splits.items() <= second.splits.items()
    assert (index_labels(first) | {new_positive: 1}).items() <= index_labels(second).items()
    assert Counter(index_labels(second).values()) == {0: 82, 1: 82}
    assert Counter(second.splits[key] for key in second.splits.keys() - first.splits.keys()) == {"train": 4}


def test_a_cold_split_does_not_replace_the_negatives_that_it_dropped(make_run):
    rows = random.Random(0).sample(list(itertools.combinations(SOLUTES[:40], 2)), 300)
    options = {"header": ["first", "second"], "target": "none", "ordered": False, "split": "cold-both"}
    first = make_run(rows, **options)
    assert make_run(rows, init=first, seed=1, **options).splits == first.splits


def test_a_split_column_selects_the_test_rows_and_the_validation_rows_are_kept(make_run):
    rows = [[*row, "test" if row[0] in (SOLUTES[0], SOLUTES[30]) else "train"] for row in make_rows(SOLUTES[:32])]
    options = {"header": [*HEADER, "split"], "split_column": "split"}
    first = make_run(rows[:120], **options)
    second = make_run(rows, init=first, **options)
    assert first.splits.items() <= second.splits.items()
    assert list_molecules(second.shards, "test") == {SOLUTES[0], SOLUTES[30], *SOLVENTS}
    moved = make_run([[*row[:3], "test" if row[0] == SOLUTES[1] else row[3]] for row in rows], init=first, **options)
    with pytest.raises(InputError, match="of the examples held out here"):
        require_no_leakage(moved.initial_weights, FAMILY, moved.shards)


def test_a_table_that_shares_under_half_of_the_pairs_is_not_grown(make_run):
    first = make_run(make_rows(SOLUTES[:30]))
    assert make_run(make_rows(SOLUTES[15:]), init=first).is_grown
    assert not make_run(make_rows(SOLUTES[16:]), init=first).is_grown


def test_a_grown_run_starts_unbiased_resumes_and_is_compared(tmp_path):
    table = write_csv(tmp_path / "t.csv", make_rows(SOLUTES[:15]))
    options = {"space": write_small_blend_space(tmp_path), "data": table, "learners": ["cgib"]}
    first, _ = search_in_process(**options, out=tmp_path / "first")
    write_csv(table, make_rows(SOLUTES[:16]))
    second, worker = search_in_process(**options, init=first.path, out=tmp_path / "second")
    assert index_splits(first.read_shards()).items() < index_splits(second.read_shards()).items()
    assert worker.trials[0].is_warm
    # The blend's members have trained on the validation rows, and the winning trial has not.
    (checkpoint,) = (first.path / "checkpoints").iterdir()
    initial_weights = safetensors.numpy.load(second.read_initial_weights())
    for name, tensor in safetensors.numpy.load_file(checkpoint).items():
        np.testing.assert_array_equal(initial_weights[name], tensor)
    comparison = graphtune.compare(first, second)
    assert comparison["rows"] == first.read_shards().metadata.counts["test"]
    assert [entry["score"] for entry in comparison["runs"]] == pytest.approx(
        [run.summary["best"]["test"]["rmse"] for run in (first, second)], rel=1e-4
    )
    _, worker = search_in_process(**options, init=first.path, out=second.path)
    assert worker.trials == worker.stage_trainings == []
    with pytest.raises(InputError, match="is not a run directory"):
        search_in_process(**options, init=first.path / "model", out=tmp_path / "third")
    shutil.rmtree(first.path / "checkpoints")
    with pytest.raises(InputError, match="a grown table starts from them"):
        search_in_process(**options, init=first.path, out=tmp_path / "third")


def test_finals_skip_the_folds_that_the_initial_weights_trained_on(tmp_path):
    (space := tmp_path / "finals.yaml").write_text(
        "extends: solvation\npresets: {quick: {blend: null, finals: {top: 2, repeats: 1}}}"
    )
    table = write_csv(tmp_path / "t.csv", make_rows(SOLUTES[:15]))
    options = {"space": space, "data": table, "trials": 2, "epochs": 1, "no_prune": True}
    first, _ = search_in_process(**options, set={"dim": 4, "layers": 1, "head_dim": 8}, out=tmp_path / "first")
    write_csv(table, make_rows(SOLUTES[:16]))
    second, _ = search_in_process(**options, init=first.path, out=tmp_path / "second")
    rounds = [{trial.params["round"] for trial in run.read_stage_log("finals").trials} for run in (first, second)]
    assert rounds == [{1, -1, -2, -3, -4}, {1}]
