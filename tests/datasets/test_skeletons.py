"""Stereoisomers, and a salt with its parent, are held out together. All tables are synthetic."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from rdkit import Chem

from graphtune.datasets.graphs.skeletons import compute_skeleton
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.folds import build_fold_shards
from graphtune.datasets.pairs.resampling import assign_resampling_units
from graphtune.errors import InputError
from graphtune.tuner.search.resumption import select_resume_shards
from graphtune.tuner.store.run_directory import Run
from tests.samples import make_pairs, make_shards, write_csv

RINGS = ["C1" + "C" * length + atom + "1" for length in range(1, 11) for atom in "COS"]
FORMS = ("C[C@H](N){}", "C[C@@H](N){}", "[Cl-].CC([NH3+]){}", "CC(N){}.Cc1ccc(S(=O)(=O)O)cc1")
RING_BY_NAME = {Chem.CanonSmiles(form.format(ring)): ring for ring in RINGS for form in FORMS}
SOLVENTS = ["O", "CO", "CCO"]
SINGLE_ROWS = [[name, index / 7] for index, name in enumerate(RING_BY_NAME)]
PAIR_ROWS = [[name, solvent, y + len(solvent)] for name, y in SINGLE_ROWS for solvent in SOLVENTS]
TABLES = {
    "pairs": (["solute", "solvent", "y"], PAIR_ROWS, {}),
    "single": (["smiles", "y"], SINGLE_ROWS, {"examples": "graphs"}),
    "links": (["first", "second", "y"], [[a, b, f"type {len(b)}"] for a, b, _ in PAIR_ROWS], {"examples": "links"}),
    "mixtures": (
        ["solute", "a", "b", "y"],
        [[name, solvent, "CC#N", y] for name, solvent, y in PAIR_ROWS],
        {"first": "solute", "component": (("a", None), ("b", None))},
    ),
}


def make_table_shards(directory, kind, **options):
    header, rows, table_options = TABLES[kind]
    return make_shards(write_csv(directory / "t.csv", rows, header), **table_options, **options)


def get_rings(pairs, split):
    return {RING_BY_NAME[pairs.names[index]] for index in pairs.select_split(split).first}


@pytest.mark.parametrize(
    ("smiles", "expected"),
    [
        ("C[C@H](N)C(=O)O", "CC(N)C(=O)O"),
        ("C[C@H]([NH3+])C(=O)[O-]", "CC(N)C(=O)O"),
        ("C/C=C\\Cl", "CC=CCl"),
        ("[H]/N=C(/C)CC", "N=C(C)CC"),
        ("CC(=O)[O-].CC(=O)[O-].[Ca+2].O", "CC(=O)O"),
        ("C[NH3+].Cc1ccc(S(=O)(=O)[O-])cc1", "CN"),
        ("c1cc[nH+]cc1.[O-][Cl+3]([O-])([O-])[O-]", "c1ccncc1"),
        ("CCN.OC(=O)/C=C\\C(=O)O", "CCN"),
        ("[Na+].[O-]c1ccc([N+](=O)[O-])cc1", "Oc1ccc([N+](=O)[O-])cc1"),
    ],
)
def test_the_skeleton_is_the_neutral_parent_without_stereochemistry(smiles, expected):
    assert compute_skeleton(Chem.CanonSmiles(smiles)) == Chem.CanonSmiles(expected)


def test_ionic_liquids_inorganic_salts_complexes_and_cocrystals_stay_distinct():
    triflimide = "O=S(=O)([N-]S(=O)(=O)C(F)(F)F)C(F)(F)F"
    cations = ["CCCCn1cc[n+](C)c1", "CCn1cc[n+](C)c1", "C[N+](C)(C)CCO"]
    smiles_list = [".".join(ions) for ions in itertools.product(cations, ["[Cl-]", "CC(=O)[O-]", triflimide])]
    smiles_list += [f"{cation}.{anion}" for cation in ("[Na+]", "[K+]") for anion in ("[Cl-]", "[OH-]", "[C-]#N")]
    smiles_list += [f"CC[NH3+].{triflimide}", f"CCC[NH3+].{triflimide}", "O", "Cl", "[Cl-]", "CC(=O)O"]
    smiles_list += ["CC(=O)[O-].CC(=O)[O-].[Pb+2]", "NC(=O)c1cccnc1.Oc1ccccc1", "NC(=O)c1cccnc1"]
    assert len({compute_skeleton(Chem.CanonSmiles(smiles)) for smiles in smiles_list}) == len(smiles_list)


@pytest.mark.parametrize(
    ("kind", "split"),
    [
        *itertools.product(TABLES, ["scaffold"]),
        ("pairs", "cold"),
        ("mixtures", "cold"),
        ("links", "cold"),
        ("single", "random"),
    ],
)
def test_a_held_out_skeleton_is_in_no_other_split_and_is_one_resampling_unit(tmp_path, kind, split):
    pairs = Pairs.from_shards(make_table_shards(tmp_path, kind, split=split))
    train, val, test = (get_rings(pairs, name) for name in ("train", "val", "test"))
    assert (len(train), len(val), len(test), len(train | val | test)) == (24, 3, 3, 30)
    units = assign_resampling_units(pairs.select_split("train"), pairs.select_split("test"), split == "scaffold")
    assert len(np.unique(units)) == 3


@pytest.mark.parametrize("kind", ["pairs", "single", "mixtures"])
@pytest.mark.parametrize("split", ["random", "scaffold"])
def test_a_fold_holds_out_all_forms_of_a_row(tmp_path, kind, split):
    for fold in build_fold_shards(make_table_shards(tmp_path, kind, split=split), 3, seed=0):
        pairs = Pairs.from_shards(fold)
        splits_by_key = {}
        for (first, *others), code in zip(pairs.members.tolist(), pairs.split, strict=True):
            splits_by_key.setdefault((RING_BY_NAME[pairs.names[first]], *others), set()).add(code)
        assert set(map(len, splits_by_key.values())) == {1}
        assert len(get_rings(pairs, "val") - get_rings(pairs, "train")) >= 7


def test_a_stored_run_without_a_holdout_unit_keeps_its_folds_of_molecules(tmp_path):
    shards = make_table_shards(tmp_path, "pairs", split="cold")
    spec = {key: value for key, value in shards.metadata.spec.items() if key != "holdout_unit"}
    stored = replace(shards, metadata=shards.metadata.model_copy(update={"spec": spec}))
    manifest = SimpleNamespace(data=stored.metadata, arguments=[], family="cgib")
    with pytest.raises(InputError, match="damaged"):
        select_resume_shards(Run(tmp_path), manifest, shards)
    stored.write_directory(tmp_path / "shards")
    resumed = select_resume_shards(Run(tmp_path), manifest, shards)
    pairs = Pairs.from_shards(build_fold_shards(resumed, 3, seed=0)[0])
    unseen_ids = set(pairs.select_split("val").first) - set(pairs.select_split("train").first)
    assert {RING_BY_NAME[pairs.names[index]] for index in unseen_ids} & get_rings(pairs, "train")


@pytest.mark.parametrize("kind", ["pairs", "single"])
def test_exclusion_matches_skeletons(tmp_path, kind):
    header, rows, _ = TABLES[kind]
    listed_row = [f"CC(N){RINGS[0]}", "O", 1] if kind == "pairs" else [f"CC(N){RINGS[0]}", 1]
    shards = make_table_shards(tmp_path, kind, exclude=write_csv(tmp_path / "listed.csv", [listed_row], header))
    assert len(rows) - len(shards.tables["examples"]) == len(FORMS)


def test_a_split_column_may_separate_stereoisomers(tmp_path):
    rows = [[*row, "test" if "@@" in row[0] else "train"] for row in PAIR_ROWS]
    pairs = make_pairs(write_csv(tmp_path / "t.csv", rows, ["solute", "solvent", "y", "set"]), split_column="set")
    assert len(pairs.select_split("test")) == sum(row[-1] == "test" for row in rows)
