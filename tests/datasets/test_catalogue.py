import functools
import hashlib
import http.server
import json
import math
import threading

import numpy as np
import pytest

from graphtune import InputError
from graphtune.datasets import catalogue, sources
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.prepare import prepare_shards, resolve_source_files
from graphtune.datasets.public.demo import find_ground_truth_atoms
from tests.samples import ROWS, make_shards, write_csv


@pytest.mark.parametrize(("name", "positives", "drugs"), [("chchminer", 21_082, 959), ("zhangddi", 47_735, 544)])
def test_drug_pairs_follow_the_protocol(public_data, name, positives, drugs):
    pairs = Pairs.from_shards(prepare_shards(DatasetConfig(dataset=name, ordered=False)))
    train = pairs.select_split("train")
    assert np.bincount(pairs.target.astype(int)).tolist() == [positives, positives]
    assert len(np.unique(pairs.group)) == len(pairs)
    assert len({*train.first, *train.second}) == drugs
    assert np.bincount(pairs.split) / len(pairs) == pytest.approx([0.6, 0.2, 0.2], abs=0.002)
    assert np.mean((pairs.first < pairs.second)[pairs.target == 1]) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("name", "rows"),
    {
        "lifetime": 6_960,
        "drugbank": 191_870,
        "combisolv": 8_780,
        "freesolv": 560,
        "compsol": 3_548,
        "abraham": 6_091,
        "combisolu": 4_930,
    }.items(),
)
def test_published_tables_have_their_known_counts(public_data, name, rows):
    assert sum(prepare_shards(DatasetConfig(dataset=name)).metadata.counts.values()) == rows


def test_the_optical_table_has_the_known_count_of_each_property(public_data):
    """Without featurising, which takes most of the time for these large molecules."""
    config = DatasetConfig(dataset="optical")
    target = catalogue.get_dataset("optical").read_rows(resolve_source_files(config), 0).target
    assert (len(target), *np.isfinite(target).sum(0)) == (19_964, 17_276, 18_141, 6_960)


@pytest.mark.parametrize(
    ("name", "examples", "rows"),
    [
        ("fb15k237", "classes", 310_116),
        ("cora", "classes", 2708),
        ("citeseer", "classes", 3312),
        ("exp", "graphs", 1200),
    ],
)
def test_published_graphs_have_their_known_counts(public_data, name, examples, rows):
    assert sum(prepare_shards(DatasetConfig(dataset=name, examples=examples)).metadata.counts.values()) == rows


def test_combisolv_puts_the_solute_first(public_data):
    pairs = Pairs.from_shards(prepare_shards(DatasetConfig(dataset="combisolv")))
    (row,) = np.flatnonzero(pairs.row == 2)
    assert (pairs.names[pairs.first[row]], pairs.names[pairs.second[row]]) == ("CCN(CC)CC", "CCCCCl")


def test_aids_ranks_each_test_graph_against_all_training_graphs(public_data):
    pairs = Pairs.from_shards(prepare_shards(DatasetConfig(dataset="aids", ordered=False)))
    train, val, test = map(pairs.select_split, ("train", "val", "test"))
    assert np.unique(test.first, return_counts=True)[1].tolist() == [560] * 140
    assert len({*train.first, *train.second}) == 420
    assert not {*val.first, *test.first} & {*train.first, *train.second}


def test_openssl_splits_share_no_function(public_data):
    pairs = Pairs.from_shards(prepare_shards(DatasetConfig(dataset="openssl", ordered=False)))
    function = np.array([name.split(":")[1] for name in pairs.names])
    parts = [
        {*function[part.first], *function[part.second]} for part in map(pairs.select_split, ("train", "val", "test"))
    ]
    assert sum(map(len, parts)) == len(set.union(*parts))
    assert ((function[pairs.first] == function[pairs.second]) == pairs.target).all()


def test_demo_is_called_synthetic_and_follows_its_rules():
    shards = prepare_shards(DatasetConfig(dataset="demo", ordered=False))
    test = Pairs.from_shards(shards).select_split("test")
    assert "synthetic" in shards.metadata.title
    planted = [
        bool(find_ground_truth_atoms(test.names[a], test.names[b]))
        for a, b in zip(test.first, test.second, strict=True)
    ]
    assert planted == test.target.tolist()
    assert find_ground_truth_atoms("CCC(=O)O", "NCC") == {2, 3, 4}


def test_mnsol_reads_the_users_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHTUNE_DATA", str(tmp_path))
    with pytest.raises(InputError, match=r"(?s)mnsol/mnsol\.csv.*GRAPHTUNE_DATA.*solute, solvent"):
        prepare_shards(DatasetConfig(dataset="mnsol"))
    (tmp_path / "mnsol").mkdir()
    write_csv(tmp_path / "mnsol" / "mnsol.csv", header=["solute", "solvent", "dgsolv"])
    assert sum(prepare_shards(DatasetConfig(dataset="mnsol")).metadata.counts.values()) == len(ROWS)


def test_imdb_reads_the_users_labels(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHTUNE_DATA", str(tmp_path))
    (data_directory := tmp_path / "imdbmulti").mkdir()
    paths = [
        {"id": n, "split": "test" if n > 9 else "train", "num_nodes": n, "edges": [[i, i + 1] for i in range(n - 1)]}
        for n in range(2, 12)
    ]
    (data_directory / "graphs.jsonl").write_text("\n".join(map(json.dumps, paths)))
    write_csv(
        data_directory / "ged.csv",
        [[a, b, 2 * (b - a)] for b in range(2, 12) for a in range(2, b)],
        ["id_1", "id_2", "ged"],
    )
    test = Pairs.from_shards(prepare_shards(DatasetConfig(dataset="imdb", ordered=False))).select_split("test")
    similarities = {
        (test.names[a], test.names[b]): y for a, b, y in zip(test.first, test.second, test.target, strict=True)
    }
    assert len(similarities) == 2 * 8
    assert similarities["10", "4"] == pytest.approx(math.exp(-12 / 7))


@pytest.fixture
def served_table(tmp_path, monkeypatch):
    """`freesolv` pointed at a loopback server that holds a synthetic table."""
    table = write_csv(tmp_path / "table.csv", header=["solute", "solvent", "Gsolv"])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        pinned = {
            "url": f"http://127.0.0.1:{server.server_port}/table.csv",
            "sha256": hashlib.sha256(table.read_bytes()).hexdigest(),
        }
        monkeypatch.setattr(catalogue, "_load_download_registry", lambda: {"combisolv/freesolv.csv": pinned})
        monkeypatch.delenv("GRAPHTUNE_DATA", raising=False)
        monkeypatch.setenv("GRAPHTUNE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield table
        server.shutdown()


def test_a_dataset_is_downloaded_once(served_table):
    first = prepare_shards(DatasetConfig(dataset="freesolv"))
    served_table.unlink()
    assert prepare_shards(DatasetConfig(dataset="freesolv")).metadata == first.metadata
    assert sum(first.metadata.counts.values()) == len(ROWS)


@pytest.mark.parametrize(
    ("corrupt_file", "cause"), [(lambda file: file.write_text("x"), "checksum"), (lambda file: file.unlink(), "failed")]
)
def test_a_bad_download_is_refused_with_the_alternatives(served_table, corrupt_file, cause):
    corrupt_file(served_table)
    with pytest.raises(InputError, match=rf"(?s)combisolv/freesolv\.csv.*{cause}.*GRAPHTUNE_DATA.*--dataset demo"):
        prepare_shards(DatasetConfig(dataset="freesolv"))
    assert not catalogue.get_dataset("freesolv").sources[0].find_local_path()


def test_pinned_checksums_match_the_published_files(public_data):
    from graphtune.datasets.io.text import compute_checksum

    pinned = {source for entry in catalogue.DATASETS.values() for source in entry.sources if source.url}
    assert len(pinned) == 21
    assert all(compute_checksum(source.find_local_path()) == source.sha256 for source in pinned)


def test_a_damaged_shard_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHTUNE_CACHE", str(tmp_path / "cache"))
    before = make_shards(write_csv(tmp_path / "t.csv"))
    (shard,) = sources.get_cache_directory().glob("shards/*/examples-0000.parquet")
    shard.write_bytes(shard.read_bytes()[:-20] + bytes(20))
    assert make_shards(tmp_path / "t.csv").tables == before.tables
