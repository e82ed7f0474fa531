import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

import graphtune
from graphtune.datasets import splits
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.io.values import TEST, TRAIN, VAL
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.negatives import add_sampled_negatives
from graphtune.datasets.pairs.rows import PairRows
from graphtune.datasets.prepare import prepare_shards
from tests.samples import (
    ROWS,
    SOLUTES,
    SOLVENTS,
    TYPED_PAIR_HEADER,
    make_pairs,
    make_shards,
    make_typed_pairs,
    read_csv,
    write_csv,
)

seeds = st.integers(0, 2**31)


def make_random_pairs(seed, items=40, rows=400):
    rng = np.random.default_rng(seed)
    return rng.integers(items, size=rows), rng.integers(items, size=rows), rng


def collect_pairs(first, second, mask):
    return set(map(frozenset, zip(first[mask], second[mask], strict=True)))


def collect_items(first, second, mask):
    return {*first[mask], *second[mask]}


@given(seeds)
def test_no_pair_straddles_a_random_split_and_training_has_every_item(seed):
    first, second, rng = make_random_pairs(seed, items=100)
    group = splits.group_pairs(first, second)
    split = splits.split_randomly(group, 0.2, rng, strata=rng.integers(2, size=len(first)))
    split = splits.ensure_items_in_training(split, np.c_[first, second], group)
    parts = [collect_pairs(first, second, split == code) for code in (TRAIN, VAL, TEST)]
    assert sum(map(len, parts)) == len(set.union(*parts))
    assert collect_items(first, second, split == TRAIN) == {*first, *second}
    assert len(parts[2]) / sum(map(len, parts)) == pytest.approx(0.2, abs=0.04)


@given(seeds)
def test_five_folds_hold_out_every_row_once(seed):
    group = splits.group_pairs(*make_random_pairs(seed)[:2])
    folds = np.array([splits.split_randomly(group, 0.1, np.random.default_rng(seed), fold) for fold in range(5)])
    assert ((folds != TRAIN).sum(0) == 1).all()


@given(seeds, st.booleans(), st.booleans())
def test_cold_splits_hide_items_from_training_and_from_each_other(seed, both, ordered):
    first, second, rng = make_random_pairs(seed)
    split = splits.split_cold(np.c_[first, second], np.arange(40), both, ordered, rng)
    seen = collect_items(first, second, split == TRAIN)
    unseen = [collect_items(first, second, split == code) - seen for code in (VAL, TEST)]
    assert all(unseen)
    assert not unseen[0] & unseen[1]
    assert all(
        (all if both else any)(item not in seen for item in pair)
        for pair in collect_pairs(first, second, split > TRAIN)
    )


@given(seeds)
def test_a_users_split_loses_the_rows_that_would_leak(seed):
    first, second, rng = make_random_pairs(seed, items=15)
    predefined_codes = rng.integers(3, size=len(first))
    split = splits.apply_predefined_split(predefined_codes, splits.group_pairs(first, second), rng)
    parts = [collect_pairs(first, second, split == code) for code in (TRAIN, VAL, TEST)]
    assert sum(map(len, parts)) == len(set.union(*parts))
    assert ((split == predefined_codes) | (split == splits.UNUSED)).all()


@given(seeds, st.integers(5, 150), st.booleans())
def test_negatives_are_distinct_unlisted_and_never_a_self_pair(seed, count, two_kinds):
    first, second, rng = make_random_pairs(seed, items=20, rows=count)
    used, ids = np.unique([first, second + 20 * two_kinds], return_inverse=True)
    first, second = ids.reshape(2, -1)
    rows = PairRows(
        featuriser=None,
        names=list(map(str, used)),
        first=first,
        second=second,
        target=np.ones(count),
        extra=np.zeros((count, 0)),
        number=np.arange(count),
        task="binary",
        column_names=("a", "b"),
        target_names=("y",),
    )
    sampled_rows = add_sampled_negatives(rows, rng)
    positives, negatives = (
        collect_pairs(sampled_rows.first, sampled_rows.second, sampled_rows.target == label) for label in (1, 0)
    )
    assert positives == collect_pairs(first, second, slice(None))
    assert len(positives) + len(negatives) == len(positives | negatives) == len(sampled_rows.first)
    assert all(len(pair) == 2 for pair in negatives)
    mixed = sum(len(pair) == 2 for pair in positives)
    assert len(negatives) == min(mixed, len(used) * (len(used) - 1) // 2 - mixed)


@pytest.mark.parametrize("seed", range(2))
def test_a_scaffold_split_holds_out_whole_scaffolds(seed):
    pairs = Pairs.from_shards(prepare_shards(DatasetConfig(dataset="demo", ordered=False, split="scaffold", seed=seed)))
    scaffold = np.array([MurckoScaffoldSmiles(name) for name in pairs.names])
    first, second = scaffold[pairs.first], scaffold[pairs.second]
    seen = collect_items(first, second, pairs.split == TRAIN)
    assert all(pair - seen for pair in collect_pairs(first, second, pairs.split != TRAIN))


def test_a_cold_split_of_solutions_holds_out_solutes_and_keeps_solvents(tmp_path):
    pairs = Pairs.from_shards(make_shards(write_csv(tmp_path / "t.csv"), split="cold"))
    train, test = pairs.select_split("train"), pairs.select_split("test")
    assert not {*test.first} & {*train.first, *train.second}
    assert {*test.second} <= {*train.second}


def test_the_order_in_a_file_of_unordered_pairs_is_discarded(tmp_path):
    swapped = [[b, a, value] if value > 0 else [a, b, value] for a, b, value in ROWS]
    metadata = [make_shards(write_csv(tmp_path / "t.csv", rows), ordered=False).metadata for rows in (ROWS, swapped)]
    assert metadata[0].fingerprint == metadata[1].fingerprint
    assert make_shards(tmp_path / "t.csv", ordered=False, seed=1).metadata.fingerprint != metadata[0].fingerprint


def test_a_searchs_split_is_the_first_fold(tmp_path):
    shards = make_shards(write_csv(tmp_path / "t.csv"), seed=3)
    assert Pairs.from_shards(shards.select_fold(3, 0)).split.tolist() == Pairs.from_shards(shards).split.tolist()
    assert TEST not in Pairs.from_shards(shards.select_fold(3, 1).drop_test_rows()).split


def test_a_cold_split_holds_out_solutes_that_are_also_solvents(public_data):
    path = Path(os.environ["GRAPHTUNE_DATA"], "activity/Brouwer_2021.csv.gz")
    pairs = make_pairs(path, target="log-gamma", extra=("T",), split="cold")
    train, test = pairs.select_split("train"), pairs.select_split("test")
    unseen = {*test.first} - {*train.first, *train.second}
    assert len(unseen) / len({*pairs.first}) == pytest.approx(0.1, abs=0.02)
    assert len(test) > 0.05 * len(pairs)


def test_a_random_split_that_is_asked_for_stays_random(tmp_path):
    path = write_csv(tmp_path / "t.csv", make_typed_pairs(), TYPED_PAIR_HEADER)
    assert [make_shards(path, examples="links", split=split).metadata.split for split in (None, "random")] == [
        "cold",
        "random",
    ]


def test_excluding_an_export_leaves_out_the_molecules_that_it_holds_out(tmp_path):
    graphtune.prepare("solvation", data=write_csv(tmp_path / "t.csv"), split="cold", out=tmp_path / "run.csv")
    trained = {row["first"] for row in read_csv(tmp_path / "run.csv") if row["split"] == "train"}
    others = [[a, b, i / 7] for i, (a, b) in enumerate(itertools.product(SOLUTES, ["CCOCC", "CCCl", "CCBr"]))]
    pairs = make_pairs(write_csv(tmp_path / "large.csv", [*ROWS, *others]), exclude=tmp_path / "run.csv")
    assert len(trained) < len(SOLUTES)
    assert set(pairs.names) - set(map(Chem.CanonSmiles, SOLVENTS)) - {"CCOCC", "CCCl", "CCBr"} <= trained
    assert {(pairs.names[a], pairs.names[b]) for a, b in zip(pairs.first, pairs.second, strict=True)} == set(
        itertools.product(trained, ["CCOCC", "CCCl", "CCBr"])
    )


def test_single_molecules_are_excluded_in_any_spelling(tmp_path):
    rows = [["C" * size + "O", size / 3] for size in range(1, 61)]
    listed = write_csv(tmp_path / "run.csv", [["OC", 1, "train"], ["OCC", 2, "test"]], ["first", "target", "split"])
    shards = make_shards(write_csv(tmp_path / "t.csv", rows, ["smiles", "y"]), examples="graphs", exclude=listed)
    assert sorted(shards.tables["examples"]["row"].to_pylist()) == list(range(4, 62))
