"""Small synthetic tables and untrained models for all tests."""

import csv
import itertools
import shutil
from pathlib import Path

import yaml
from rdkit import Chem
from rdkit.Chem import Crippen

from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.prepare import prepare_shards
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.cgib.family import CgibFamily
from graphtune.models.family import EnsembleMember

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
SOLUTES = [
    *("C", "O", "NO", "CO", "CCO", "CCCC", "CC(C)O", "CC(=O)O", "c1ccccc1", "Oc1ccccc1", "Nc1ccccc1", "CCN(CC)CC"),
    *("[Na+].[Cl-]", "[2H]O[2H]", "*CC(*)C", "C/C=C/C", "C[C@H](N)C(=O)O", "C1CCOC1", "CCCCCCCCO", "ClC(Cl)Cl"),
    *("CC(=O)Oc1ccccc1C(=O)O", "Cn1cnc2c1c(=O)n(C)c(=O)n2C", "CC#N", "O=[N+]([O-])c1ccccc1"),
]
SOLVENTS = ["O", "CO", "CCCCCC", "CS(C)=O", "Cc1ccccc1"]
HEADER = ["solute", "solvent", "energy"]
TRIPLE_HEADER = ["head", "relation", "tail"]
TYPED_PAIR_HEADER = ["first", "second", "type"]


def compute_energy(solute, solvent):
    """A synthetic target that depends on both molecules."""
    solute_logp, solvent_logp = (Crippen.MolLogP(Chem.MolFromSmiles(smiles)) for smiles in (solute, solvent))
    return round(solute_logp * solvent_logp - solute_logp, 2)


ROWS = [[solute, solvent, compute_energy(solute, solvent)] for solute, solvent in itertools.product(SOLUTES, SOLVENTS)]


def write_csv(path, rows=ROWS, header=HEADER, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def make_shards(path, **options):
    return prepare_shards(DatasetConfig(data=path, **{"roles": ("solute", "solvent"), **options}))


def make_pairs(path, **options):
    return Pairs.from_shards(make_shards(path, **options))


def make_trainer(shards, seed=0, device="cpu", **settings):
    config = CgibConfig(**{"dim": 8, "head_dim": 16, "batch_size": 32, "epochs": 3, "lr": 5e-3, **settings})
    return CgibFamily().create_trainer(config, shards, device, seed)


def compute_outputs(trainer, pairs):
    return trainer.network.eval().predict_outputs(pairs)


def make_custom_network_space(directory, **quick):
    """A copy of the D-MPNN example and its space, with changes to the quick preset."""
    shutil.copy(EXAMPLES_DIRECTORY / "dmpnn.py", directory)
    space = yaml.safe_load((EXAMPLES_DIRECTORY / "dmpnn.yaml").read_text()) | {"presets": {"quick": quick}}
    (directory / "own.yaml").write_text(yaml.safe_dump(space))
    return directory / "own.yaml"


def make_kinship_triples(prefix, families):
    """Synthetic triples in which a parent's parent is a grandparent."""
    chains = [[f"{prefix}{family}-{age}" for age in range(5)] for family in range(families)]
    steps = (("parent", 1), ("grandparent", 2))
    return [[chain[i], name, chain[i + step]] for chain in chains for name, step in steps for i in range(5 - step)]


def make_occupation_triples():
    """Synthetic triples whose relation follows from the words in the two names."""
    occupation_pairs = itertools.permutations(["baker", "miner", "sailor", "tailor"], 2)
    return [[f"{a} {i}", f"{a} to {b}", f"{b} {j}"] for a, b in occupation_pairs for i in range(4) for j in range(4)]


def make_typed_pairs():
    """Synthetic pairs whose type follows from the two end groups."""
    drugs = ["C" * length + end for length in range(1, 11) for end in "ONS"]
    return [[a, b, "same" if a[-1] == b[-1] else f"with {b[-1]}"] for a, b in itertools.combinations(drugs, 2)]


def save_model(shards, directory, **settings):
    trainer = make_trainer(shards.drop_test_rows(), **settings)
    while not trainer.train_until_validation().end:
        pass
    CgibFamily().save_model([EnsembleMember(trainer.config, trainer.serialize_weights())], shards, directory)
    return directory


LIQUIDS = ["O", "CO", "CCO", "CCCO", "CCCCO", "CC#N", "CC(C)=O", "CCCCCC", "c1ccccc1", "ClC(Cl)Cl", "C1CCOC1", "OCCO"]
MIXTURE_HEADER = ["smiles_1", "smiles_2", "x1", "x2", "T", "value"]


def make_mixture_rows():
    """Synthetic binary mixtures, with their pure end points, whose value follows the mean length of the SMILES."""
    cases = itertools.product(itertools.combinations(LIQUIDS, 2), (0.25, 0.75), (280, 320))
    mixed = [[a, b, x, 1 - x, kelvin, x * len(a) + (1 - x) * len(b) - kelvin / 80] for (a, b), x, kelvin in cases]
    return mixed + [[a, "", 1, "", 280, len(a) - 3.5] for a in LIQUIDS]
