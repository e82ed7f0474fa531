"""What Python users expect: scikit-learn's estimators, DataFrames, RDKit molecules, lists and Excel."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from rdkit import Chem
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

import graphtune
from graphtune.datasets.io.output import write_table
from tests.samples import ROWS
from tests.tuner.in_process import use_in_process_worker

PAIRS, ENERGIES = [row[:2] for row in ROWS], np.array([row[2] for row in ROWS])
SMALL_OPTIONS = {"learners": ["boosting"], "trials": 1}


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    """No folds, since these tests are about the interface."""
    path = tmp_path_factory.mktemp("api") / "space.yaml"
    path.write_text(
        "extends: solvation\npresets: {quick: {blend: null}}\nlearners: {boosting: {settings: {trees: 100}}}"
    )
    return str(path)


def parse_molecules(rows):
    return [[Chem.MolFromSmiles(smiles) for smiles in row] for row in rows]


def test_a_regressor_works_in_a_pipeline_under_cross_validation(space):
    regressor = graphtune.PairRegressor(space, refit=False, **SMALL_OPTIONS)
    pipeline = Pipeline([("molecules", FunctionTransformer(parse_molecules)), ("model", regressor)])
    folds = list(KFold(5, shuffle=True, random_state=0).split(PAIRS))[:1]
    assert cross_val_score(pipeline, PAIRS, ENERGIES, cv=folds, error_score="raise")[0] > 0.5


def test_a_classifier_keeps_the_users_labels_and_is_refitted_on_all_rows(space, tmp_path):
    labels, frame = np.where(ENERGIES > 0, "up", "down"), pd.DataFrame(PAIRS, columns=["solute", "solvent"])
    classifier = clone(graphtune.PairClassifier(space, options={"out": tmp_path / "run"}, **SMALL_OPTIONS))
    with pytest.raises(NotFittedError):
        classifier.predict(frame)
    with use_in_process_worker():
        classifier.fit(frame, labels)
    assert is_classifier(classifier)
    assert np.mean(classifier.predict(frame[["solvent", "solute"]]) == labels) > 0.9
    assert classifier.classes_[classifier.predict_proba(frame).argmax(1)].tolist() == classifier.predict(PAIRS).tolist()
    run = graphtune.search(
        space,
        data=pd.concat([frame, pd.Series(labels == "up", name="target")], axis=1),
        out=tmp_path / "run",
        **SMALL_OPTIONS,
    )
    assert run.trials.status.tolist() == ["completed"]
    assert run.learners.test.to_dict() == {"boosting": run.summary["best"]["test"]["auroc"]}


def test_a_list_of_rows_with_molecules_is_a_table():
    rows = [(*pair, energy) for pair, energy in zip(parse_molecules(PAIRS), ENERGIES, strict=True)]
    from_list = graphtune.prepare("solvation", data=rows, quiet=True)
    from_frame = graphtune.prepare("solvation", data=pd.DataFrame(ROWS, columns=["solute", "solvent", "y"]), quiet=True)
    assert from_list.fingerprint == from_frame.fingerprint


def test_excel_output_keeps_numbers_as_numbers_and_text_as_text(tmp_path):
    write_table(tmp_path / "t.xlsx", ["=name", "prediction"], [["=1+1", 0.25], ["{=A1}", None]])
    cells = [
        [(cell.value, cell.data_type) for cell in row] for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active
    ]
    assert cells == [[("=name", "s"), ("prediction", "s")], [("=1+1", "s"), (0.25, "n")], [("{=A1}", "s"), (None, "n")]]
