"""Solvents given by name."""

import itertools
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import yaml
from rdkit import Chem, rdBase
from rdkit.Chem.rdMolDescriptors import CalcMolFormula

import graphtune
from graphtune import InputError
from graphtune.datasets.graphs import solvents
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser, parse_smiles
from graphtune.datasets.io.lists import read_smiles_list
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.models.prediction.sweeps import ConditionSweep
from tests.samples import HEADER, MIXTURE_HEADER, ROWS, make_mixture_rows, make_shards, read_csv, save_model, write_csv

CONTENT = yaml.safe_load(Path(solvents.__file__).with_suffix(".yaml").read_bytes())
NAMES = {"O": "Water", "CO": "MeOH", "CCCCCC": "n-hexane", "CS(C)=O": "dmso", "Cc1ccccc1": "toluene"}
NAMES |= {"CCO": "ethanol", "CCCO": "1-propanol", "CCCCO": "n-BuOH", "CC#N": "ACN", "CC(C)=O": "acetone"}
NAMES |= {"c1ccccc1": "benzene", "ClC(Cl)Cl": "CHCl3", "C1CCOC1": "THF", "OCCO": "ethylene glycol"}
FORMULAS = """
H2O: water; D2O: deuterium oxide; CS2: carbon disulfide; CO2: carbon dioxide; CH4O: methanol
C2H6O: ethanol; C2H6O: dimethyl ether; C3H8O: 1-propanol; C3H8O: 2-propanol; C4H10O: 1-butanol; C4H10O: 2-butanol
C4H10O: isobutanol; C4H10O: tert-butanol; C5H12O: 1-pentanol; C5H12O: 2-pentanol; C5H12O: isoamyl alcohol
C5H12O: tert-amyl alcohol; C6H14O: 1-hexanol; C7H16O: 1-heptanol; C8H18O: 1-octanol; C8H18O: 2-ethylhexanol
C9H20O: 1-nonanol; C10H22O: 1-decanol; C6H12O: cyclohexanol; C7H8O: benzyl alcohol; C7H8O: m-cresol; C2H3F3O: TFE
C3H2F6O: HFIP; C2H6O2: ethylene glycol; C3H8O2: propylene glycol; C3H8O2: 1,3-propanediol; C4H10O2: 1,4-butanediol
C3H8O3: glycerol; C4H10O3: diethylene glycol; C6H14O4: triethylene glycol; C3H8O2: 2-methoxyethanol
C4H10O2: 2-ethoxyethanol; C5H12O2: 2-propoxyethanol; C6H14O2: 2-butoxyethanol; C6H14O3: transcutol; C4H10O2: PGME
C4H10O: diethyl ether; C6H14O: diisopropyl ether; C8H18O: dibutyl ether; C5H12O: MTBE; C6H12O: CPME; C4H8O: THF
C5H10O: 2-MeTHF; C5H10O: tetrahydropyran; C4H8O2: 1,4-dioxane; C3H6O2: 1,3-dioxolane; C4H10O2: glyme; C6H14O3: diglyme
C10H22O5: tetraglyme; C7H8O: anisole; C3H6O: acetone; C4H8O: MEK; C5H10O: 2-pentanone; C5H10O: 3-pentanone
C6H12O: MIBK; C5H8O: cyclopentanone; C6H10O: cyclohexanone; C8H8O: acetophenone; C5H8O2: acetylacetone
C2H4O2: methyl formate; C3H6O2: ethyl formate; C3H6O2: methyl acetate; C4H8O2: ethyl acetate; C5H10O2: propyl acetate
C5H10O2: isopropyl acetate; C6H12O2: butyl acetate; C6H12O2: isobutyl acetate; C7H14O2: pentyl acetate
C4H8O2: methyl propionate; C5H10O2: ethyl propionate; C5H10O3: ethyl lactate; C17H34O2: isopropyl myristate
C4H6O2: GBL; C5H8O2: GVL; C3H6O3: DMC; C4H8O3: EMC; C5H10O3: DEC; C3H4O3: EC; C4H6O3: propylene carbonate
CH2O2: formic acid; C2H4O2: acetic acid; C3H6O2: propionic acid; C2HF3O2: TFA; C4H6O3: acetic anhydride
CH3NO: formamide; C2H5NO: NMF; C3H7NO: DMF; C4H9NO: DMAc; C5H9NO: NMP; C6H12N2O: DMPU; C6H18N3OP: HMPA
C2H3N: acetonitrile; C3H5N: propionitrile; C4H7N: butyronitrile; C7H5N: benzonitrile; CH3NO2: nitromethane
C6H5NO2: nitrobenzene; C5H5N: pyridine; C6H7N: aniline; C6H15N: triethylamine; C2H7NO: ethanolamine
C4H9NO: morpholine; C2H6OS: DMSO; C4H8O2S: sulfolane; C5H12: pentane; C6H14: hexane; C7H16: heptane; C8H18: octane
C8H18: isooctane; C9H20: nonane; C10H22: decane; C11H24: undecane; C12H26: dodecane; C14H30: tetradecane
C16H34: hexadecane; C5H10: cyclopentane; C6H12: cyclohexane; C7H14: methylcyclohexane; C6H6: benzene; C7H8: toluene
C8H10: ethylbenzene; C8H10: o-xylene; C8H10: m-xylene; C8H10: p-xylene; C9H12: mesitylene; C9H12: cumene
C10H12: tetralin; CH2Cl2: DCM; CHCl3: chloroform; CCl4: carbon tetrachloride; C2H4Cl2: 1,2-dichloroethane
C2H4Cl2: 1,1-dichloroethane; C2H2Cl4: 1,1,2,2-tetrachloroethane; C2HCl3: trichloroethylene; C2Cl4: perchloroethylene
C4H9Cl: 1-chlorobutane; C6H5F: fluorobenzene; C6H5Cl: chlorobenzene; C6H5Br: bromobenzene; C6H4Cl2: o-DCB
C6H3Cl3: 1,2,4-trichlorobenzene; C7H5F3: trifluorotoluene
"""
MIXTURE_OPTIONS = {"component": (("smiles_1", "x1"), ("smiles_2", "x2")), "extra": ("T",), "ordered": False}
canonicalise = MoleculeFeaturiser().canonicalise_name


def replace_smiles(rows, *columns):
    return [[NAMES.get(cell, cell) if i in columns else cell for i, cell in enumerate(row)] for row in rows]


@pytest.fixture
def get_fingerprint(tmp_path):
    def prepare_table(rows, header=HEADER, **options):
        metadata = make_shards(write_csv(tmp_path / "t.csv", rows, header), **options).metadata
        assert not metadata.left_out
        return metadata.fingerprint

    return prepare_table


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("solvents")
    return graphtune.load(save_model(make_shards(write_csv(directory / "t.csv")), directory / "model", epochs=1))


def test_every_solvent_has_its_molecular_formula_and_its_own_structure():
    entries = [entry.split(": ") for line in FORMULAS.strip().splitlines() for entry in line.split("; ")]
    for formula, name in entries:
        assert CalcMolFormula(parse_smiles(name), separateIsotopes=True) == formula, name
    assert len({canonicalise(name) for _, name in entries}) == len(CONTENT["solvents"])


def test_no_name_is_listed_twice_or_is_a_smiles_in_any_case():
    names = [*itertools.chain(*CONTENT["solvents"].values()), *CONTENT["ambiguous"]]
    assert max(Counter("".join(filter(str.isalnum, name.lower())) for name in names).values()) == 1
    with rdBase.BlockLogs():
        for name in (name for name in names if len(name) < 7):
            spellings = map("".join, itertools.product(*({letter.lower(), letter.upper()} for letter in name)))
            assert not any(map(Chem.MolFromSmiles, spellings)), name


def test_spellings_of_a_name_are_equal_and_a_smiles_stays_one():
    assert set(map(canonicalise, ["DCM", "dcm", "CH₂Cl₂", "Methylene  Chloride", "methylene_chloride"])) == {"ClCCl"}
    assert set(map(canonicalise, ["1,4-Dioxane", "1,4\u2013dioxane", "1,4 dioxane"])) == {"C1COCCO1"}
    assert list(map(canonicalise, ["CO", "NO", "CS", "PC", "P-C"])) == ["CO", "NO", "CS", "CP", "CP"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("DME", "ambiguous.*1,2-dimethoxyethane or dimethyl ether"),
        ("Xylene", "ambiguous.*o-xylene or m-xylene or p-xylene"),
        ("pc", "For propylene carbonate, write the name in full"),
        ("ethnol", 'nearest names are "ethanol"'),
        ("ethyl acetat", 'nearest names are "ethyl acetate"'),
        ("C(C", "is not a SMILES$"),
    ],
)
def test_an_ambiguous_or_unknown_name_is_an_error(text, message):
    with pytest.raises(InputError, match=message):
        canonicalise(text)


def test_a_table_of_names_gives_the_shards_of_its_smiles(get_fingerprint):
    expected = get_fingerprint(ROWS)
    assert get_fingerprint(replace_smiles(ROWS, 1)) == expected
    assert get_fingerprint(replace_smiles(ROWS, 0, 1)) == expected
    assert get_fingerprint(replace_smiles(ROWS[:70], 1) + ROWS[70:], ["smiles", "medium", "y"]) == expected
    rows = make_mixture_rows()
    expected = get_fingerprint(rows, MIXTURE_HEADER, **MIXTURE_OPTIONS)
    assert get_fingerprint(replace_smiles(rows, 0, 1), MIXTURE_HEADER, **MIXTURE_OPTIONS) == expected
    rows = [[smiles, index % 7 / 2, index] for index, smiles in enumerate(CONTENT["solvents"])]
    named_rows = [[CONTENT["solvents"][smiles][0], *cells] for smiles, *cells in rows]
    options = {"header": ["liquid", "y", "id"], "examples": "graphs"}
    assert get_fingerprint(named_rows, **options) == get_fingerprint(rows, **options)


def test_a_column_of_smiles_takes_precedence_over_names(get_fingerprint, model):
    rows = [[a, "water", b, y] for a, b, y in ROWS]
    header = ["solute", "solvent", "solvent_smiles", "energy"]
    assert get_fingerprint(rows, header) == get_fingerprint(ROWS)
    assert model.predict(pd.DataFrame(rows, columns=header)) == pytest.approx(model.predict([row[:2] for row in ROWS]))


def test_names_that_label_a_column_of_smiles_are_not_another_molecule(get_fingerprint, model):
    rows = [[NAMES.get(a, "other"), a, NAMES[b], y] for a, b, y in ROWS if a in NAMES]
    expected = get_fingerprint([row for row in ROWS if row[0] in NAMES])
    assert get_fingerprint(rows, ["solute", "solute_smiles", "solvent", "energy"]) == expected
    with pytest.raises(InputError, match="a pair needs two molecule columns"):
        model.predict(pd.DataFrame({"solvent": list(NAMES.values()), "smiles": list(NAMES)}))


def test_a_table_of_names_is_refused_with_no_header_or_with_an_abbreviation_that_is_a_smiles(get_fingerprint):
    header, *rows = replace_smiles([row for row in ROWS if row[0] in NAMES], 0, 1)
    with pytest.raises(InputError, match="seems to have no header"):
        get_fingerprint(rows, header)
    with pytest.raises(InputError, match=r'row 2, column "solvent": "PC" is ambiguous.*propylene carbonate'):
        get_fingerprint([["CCO", "PC", 1], *replace_smiles(ROWS, 1)])
    assert get_fingerprint([["CCO", "PC", 1], *ROWS]) == get_fingerprint([["CCO", "CP", 1], *ROWS])


def test_names_are_predicted_screened_and_explained_as_their_smiles(model, tmp_path):
    expected = model.predict([("CCN", "O"), ("CCN", "CCOC(C)=O")])
    assert model.predict([("CCN", "water"), ("CCN", "EtOAc")]) == pytest.approx(expected)
    frame = pd.DataFrame({"solvent": ["water", "ethyl acetate"], "solute": "CCN"})
    assert model.predict(frame) == pytest.approx(expected)
    (tmp_path / "solvents.smi").write_text("water\nethyl acetate\nxylene\n")
    model.screen(["CCN"], tmp_path / "solvents.smi", tmp_path / "out.csv")
    *rows, ambiguous_row = read_csv(tmp_path / "out.csv")
    assert [float(row["prediction"]) for row in rows] == pytest.approx(expected, rel=1e-4)
    assert "o-xylene" in ambiguous_row["error"]
    explanation = model.explain("CCN", "ethyl acetate")
    assert explanation.pairs[0].prediction == pytest.approx(expected[1])
    assert explanation.pairs[0].smiles == ("CCN", "CCOC(C)=O")
    assert "<svg" in explanation.svg()


def test_a_name_in_a_list_ends_at_a_tab(tmp_path):
    (path := tmp_path / "list.smi").write_text("CCO ethanol\nacetic acid\tbatch 2\npyridine N-oxide\n")
    assert read_smiles_list(path) == [("CCO", "ethanol"), ("acetic acid", "batch 2"), ("pyridine N-oxide", "")]
    path.write_text("water\nEC\nPC\n")
    with pytest.raises(InputError, match="propylene carbonate"):
        read_smiles_list(path)


def test_a_comma_inside_a_name_does_not_separate_molecules():
    expected = ["N", "O", "N,N-dimethylformamide", "water", "1,1,2,2-tetrachloroethane", "CCO"]
    assert solvents.split_molecule_list(",".join(expected)) == expected


def test_names_in_a_condition_stay_categories(tmp_path):
    rows = [[*row, ["water", "H2O", "THF"][index % 3]] for index, row in enumerate(ROWS)]
    spec = make_shards(write_csv(tmp_path / "t.csv", rows, [*HEADER, "medium"]), extra=("medium",)).metadata.spec
    assert (spec["categories"], spec["smiles_extras"]) == ({"medium": ["H2O", "THF", "water"]}, [])


def test_a_mixture_of_names_is_recognised_and_swept(tmp_path):
    path = write_csv(tmp_path / "t.csv", replace_smiles(make_mixture_rows(), 0, 1), MIXTURE_HEADER)
    with pytest.raises(InputError, match=r"looks like mixtures.*--component smiles_1 x1"):
        make_shards(path, ordered=False)
    spec = PairSpec(**make_shards(path, **MIXTURE_OPTIONS).metadata.spec)
    sweep = ConditionSweep(spec, {"smiles_2": "1,4-dioxane,water", "x1": 0.5, "T": 300}, molecule_count=1)
    assert [point[0] for point in sweep.points] == ["1,4-dioxane", "water"]
