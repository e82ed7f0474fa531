"""The estimators' parameters, warnings and scikit-learn conformance."""

import numpy as np
import pytest
from sklearn.utils import estimator_checks

import graphtune
from graphtune.tuner.store.run_directory import Run
from tests.samples import ROWS
from tests.tuner.in_process import use_in_process_worker

# Each other check either validates numeric X (sparse, complex, NaN, dtypes, one feature), which does not apply to
# molecules, or runs further whole searches.
CHECKS_WITHOUT_TRAINING = [
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_valid_tag_types",
    "check_no_attributes_set_in_init",
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_parameters_default_constructible",
    "check_get_params_invariance",
    "check_set_params",
    "check_mixin_order",
    "check_estimators_unfitted",
    "check_requires_y_none",
]


@pytest.mark.parametrize("check_name", CHECKS_WITHOUT_TRAINING)
@pytest.mark.parametrize("class_name", ["PairRegressor", "PairClassifier"])
def test_scikit_learn_check_passes(class_name, check_name):
    getattr(estimator_checks, check_name)(class_name, getattr(graphtune, class_name)())


def test_fit_honours_options_and_warns_of_dropped_rows(tmp_path):
    (space := tmp_path / "space.yaml").write_text("extends: solvation\npresets: {quick: {blend: null}}")
    options = {"time_budget": "9m", "epochs": 1, "learners": ["descriptors"], "out": tmp_path / "run"}
    regressor = graphtune.PairRegressor(
        space, trials=1, refit=False, random_state=np.random.RandomState(3), options=options
    )
    rows = [(*row[:2], 290.5 + index % 7) for index, row in enumerate(ROWS)]
    with use_in_process_worker(), pytest.warns(UserWarning, match=rf"dropped 2 of {len(ROWS)} rows \(.+: 2\)"):
        regressor.fit(rows, [np.nan, np.nan, *(row[2] for row in ROWS[2:])])
    manifest = Run(tmp_path / "run").read_manifest()
    assert "--time-budget 9m" in " ".join(manifest.arguments)
    assert manifest.seed == np.random.RandomState(3).randint(2**31)
    assert regressor.predict(rows[:3]).shape == (3,)


def test_a_parameter_that_conflicts_with_an_option_is_refused():
    with pytest.raises(graphtune.InputError, match="trials=2 conflicts with 3"):
        graphtune.PairRegressor(trials=2, random_state=None, options={"trials": 3}).fit([("C", "O")], [1.0])


def test_a_classifier_of_unordered_pairs_takes_a_list_with_a_condition(tmp_path):
    (space := tmp_path / "space.yaml").write_text("extends: ddi\npresets: {quick: {blend: null}}")
    rows = [(*row[:2], 290.5 + index % 7) for index, row in enumerate(ROWS) if row[0] != row[1]]
    classifier = graphtune.PairClassifier(space, learners=["descriptors"], trials=1, epochs=1, refit=False)
    with use_in_process_worker():
        classifier.fit(rows, [row[2] > 293 for row in rows])
    assert classifier.model_.metadata.extra_range == [(290.5, 296.5)]
    probabilities = classifier.predict_proba(rows)[:, 1]
    threshold = np.quantile(probabilities, 0.8)
    classifier.model_.metadata.decision_thresholds = [threshold]
    assert classifier.predict(rows).tolist() == (probabilities > threshold).tolist()
