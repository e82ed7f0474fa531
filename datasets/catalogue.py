"""The built-in datasets. Importing this loads no reader."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml

from graphtune.datasets.sources import SourceFile
from graphtune.errors import make_unknown_name_error


@dataclass(frozen=True)
class Dataset:
    reader: str  # "module:function" in this package, called with the files' paths and the seed
    files: tuple[str, ...]
    size: str
    licence: str
    citation: str
    advice: str = ""  # what to supply, where nothing can be downloaded
    caveat: str = ""  # how it differs from what the paper used
    synthetic: bool = False
    arguments: tuple[str, ...] = ()  # for the reader, after the paths and the seed

    @property
    def sources(self) -> list[SourceFile]:
        return [SourceFile(name, **_load_download_registry().get(name, {})) for name in self.files]

    def read_rows(self, paths: list[Path], seed: int) -> Any:
        """Call `reader` on `paths` and `seed`, and return the rows for the dataset's shard builder."""
        return resolve_name(f"graphtune.datasets.public.{self.reader}")(paths, seed, *self.arguments)


def get_dataset(name: str) -> Dataset:
    if name not in DATASETS:
        raise make_unknown_name_error("dataset", name, DATASETS)
    return DATASETS[name]


@cache
def _load_download_registry() -> dict[str, dict[str, str]]:
    return dict(yaml.safe_load((files("graphtune.datasets") / "downloads.yaml").read_text()))


def _make_chromophore_dataset(reader: str, size: str) -> Dataset:
    file = "chromophore/DB_for_chromophore_Sci_Data_rev02.csv"
    return Dataset(f"solutions:read_{reader}", (file,), size, "CC BY 4.0", "Joung et al., Sci. Data 2020")


def _make_moleculenet_dataset(name: str, size: str) -> Dataset:
    caveat = "the scaffold split is recomputed, not OGB's own file"
    citation = "Wu et al., MoleculeNet 2018"
    return Dataset(
        f"graphs:read_{name.lower()}", (f"moleculenet/{name}.csv",), size, _UNSTATED_LICENCE, citation, caveat=caveat
    )


_UNSTATED_LICENCE = "not stated"
_DRUGBANK_LICENCE = "not stated; from DrugBank (CC BY-NC 4.0)"
_VERMEIRE_CITATION = "Vermeire & Green, Chem. Eng. J. 2021"
_SAMPLED_CAVEAT = "the paper's negatives and splits were not released; ours are sampled"
_SEE_DOCS = "docs/data.md gives the format."

DATASETS = {
    "chchminer": Dataset(
        "drugs:read_chchminer",
        tuple(f"chchminer/ChChMiner_{part}.csv" for part in ("train", "valid", "test")),
        "21,082 positives",
        _DRUGBANK_LICENCE,
        "Zitnik et al., BioSNAP 2018; Wang et al., WWW 2021",
        caveat=f"{_SAMPLED_CAVEAT}. The published pair order leaks the label (see --keep-order)",
    ),
    "zhangddi": Dataset(
        "drugs:read_zhangddi",
        ("zhangddi/drug_drug_matrix.csv", "zhangddi/drug_list_zhang.csv"),
        "47,735 positives",
        _DRUGBANK_LICENCE,
        "Zhang et al., BMC Bioinformatics 2017",
        caveat=f"47,735 positives against the paper's 40,255; {_SAMPLED_CAVEAT}",
    ),
    "demo": Dataset(
        "demo:generate_demo", (), "8,000 pairs, synthetic labels", "BSD (RDKit)", "NCI molecules", synthetic=True
    ),
    "drugbank": Dataset(
        "drugs:read_drugbank",
        ("drugbank_ddi/Drugbank.txt", "drugbank_ddi/drug_smiles.csv"),
        "191,870 pairs, 86 types",
        _DRUGBANK_LICENCE,
        "Wishart et al., DrugBank; Ryu et al., PNAS 2018",
    ),
    "combisolv": Dataset(
        "solutions:read_combisolv",
        ("combisolv/CombiSolv-Exp-8780.csv",),
        "8,780 pairs",
        _UNSTATED_LICENCE,
        _VERMEIRE_CITATION,
        caveat="8,780 public rows against the paper's 10,145, which include MNSol",
    ),
    "freesolv": Dataset(
        "solutions:read_subset", ("combisolv/freesolv.csv",), "560 pairs", _UNSTATED_LICENCE, "Mobley & Guthrie 2014"
    ),
    "compsol": Dataset(
        "solutions:read_subset", ("combisolv/compsol.csv",), "3,548 pairs", _UNSTATED_LICENCE, "Moine et al. 2017"
    ),
    "abraham": Dataset(
        "solutions:read_subset", ("combisolv/abraham.csv",), "6,091 pairs", _UNSTATED_LICENCE, "Grubbs et al. 2010"
    ),
    "mnsol": Dataset(
        "solutions:read_energies",
        ("mnsol/mnsol.csv",),
        "your copy",
        "CC BY-NC-ND or commercial",
        "Marenich et al., doi:10.13020/3eks-j059",
        advice="MNSol is licensed: supply its neutral solutes as solute, solvent (SMILES) and dgsolv (kcal/mol).",
    ),
    "combisolv-qm": Dataset(
        "solutions:read_energies",
        ("combisolv/combisolv_qm_sample.csv",),
        "270,933 computed pairs",
        _UNSTATED_LICENCE,
        _VERMEIRE_CITATION,
        advice="It needs columns smiles_solute, smiles_solvent and dgsolv, from the paper's supplement.",
    ),
    "combisolu": Dataset(
        "solutions:read_combisolu",
        ("combisolu/CombiSolu-Exp.csv",),
        "4,930 rows",
        _UNSTATED_LICENCE,
        "Vermeire et al., JACS 2022",
    ),
    "absorption": _make_chromophore_dataset("absorption", "17,276 pairs"),
    "emission": _make_chromophore_dataset("emission", "18,141 pairs"),
    "lifetime": _make_chromophore_dataset("lifetime", "6,960 pairs"),
    "optical": _make_chromophore_dataset("optical", "19,964 pairs, the three targets above"),
    "aids": Dataset(
        "similarity:read_edit_distances",
        ("aids700nef/graphs.jsonl", "aids700nef/ged.csv"),
        "700 graphs",
        _UNSTATED_LICENCE,
        "Bai et al., WSDM 2019",
        advice=_SEE_DOCS,
        caveat="the paper prints half the MSE, so its figure is doubled here; its five runs were not independent",
    ),
    "imdb": Dataset(
        "similarity:read_edit_distances",
        ("imdbmulti/graphs.jsonl", "imdbmulti/ged.csv"),
        "1,500 graphs, your labels",
        _UNSTATED_LICENCE,
        "Bai et al., WSDM 2019; Yanardag & Vishwanathan 2015",
        advice=f"ged.csv needs columns id_1, id_2 and ged, from SimGNN's release; {_SEE_DOCS}",
        caveat="the paper prints half the MSE, so its figure is doubled here",
    ),
    "openssl": Dataset(
        "similarity:read_openssl",
        ("openssl_min50/openssl_min50.tar.gz",),
        "4,308 graphs",
        _UNSTATED_LICENCE,
        "Xu et al., CCS 2017; Ling et al. 2021",
        advice=_SEE_DOCS,
        caveat="identical graphs are merged, pairs are sampled once, and messages also run against the edges",
    ),
    "fb15k237": Dataset(
        "networks:read_fb15k237",
        tuple(f"fb15k237/{name}.tsv" for name in ("train", "valid", "test", "entity2text")),
        "310,116 edges, 237 relations",
        _UNSTATED_LICENCE,
        "Toutanova & Chen 2015; Yao et al., KG-BERT 2019",
        caveat="the paper pre-trains on another graph, with a language model's features; here on other relations",
    ),
    **{
        name: Dataset(
            "networks:read_citations",
            (f"planetoid/{name}_nodes.jsonl", f"planetoid/{name}_edges.csv"),
            size,
            _UNSTATED_LICENCE,
            "Sen et al. 2008; Yang et al., ICML 2016",
            advice="docs/prodigy.md gives the format.",
        )
        for name, size in (("cora", "2,708 papers, 7 classes"), ("citeseer", "3,327 papers, 6 classes"))
    },
    "tox21": _make_moleculenet_dataset("tox21", "7,831 molecules, 12 tasks"),
    "hiv": _make_moleculenet_dataset("HIV", "41,127 molecules"),
    "zinc": Dataset(
        "graphs:read_zinc",
        ("zinc12k/smiles_score.csv", "zinc12k/indexes_train_val_test.csv"),
        "12,000 molecules",
        _UNSTATED_LICENCE,
        "Irwin et al., ZINC; Dwivedi et al. 2020",
        caveat="this copy's target lacks the cycle term, so its errors are not comparable with published ones",
    ),
    **{
        name.lower(): Dataset(
            "graphs:read_satisfiability",
            (f"exp/{name}.jsonl",),
            "1,200 graphs, synthetic",
            "GPL-3.0",
            "Abboud et al., IJCAI 2021",
            advice=_SEE_DOCS,
            caveat="five folds here, ten in the paper",
            synthetic=True,
        )
        for name in ("EXP", "CEXP")
    },
    **{
        f"{graph.lower()}-v{version}": Dataset(
            "grail:read_inductive",
            ("grail/grail_inductive.tar.gz",),
            "two graphs with different entities",
            _UNSTATED_LICENCE,
            "Teru et al., ICML 2020",
            advice="Pack the directories under data/ in github.com/kkteru/grail into it.",
            caveat="each query is ranked against its own filtered negatives, and ties get their mean rank",
            arguments=(f"{graph}_v{version}",),
        )
        for graph in ("WN18RR", "fb237", "nell")
        for version in range(1, 5)
    },
}
