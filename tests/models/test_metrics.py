import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk

from graphtune.models.evaluation.calibration import compute_conformal_margin, fit_temperature
from graphtune.models.evaluation.metrics import compute_precision_at_k, compute_scores
from graphtune.models.evaluation.thresholds import fit_threshold

generators = st.integers(0, 2**31).map(np.random.default_rng)


@given(generators)
def test_binary_scores_equal_scikit_learns_with_ties(rng):
    target, logit = np.r_[0, 1, rng.integers(2, size=40)].astype(float), rng.integers(-3, 4, 42).astype(float)
    assert compute_scores("binary", target, logit) == pytest.approx(
        {
            "auroc": sk.roc_auc_score(target, logit),
            "average_precision": sk.average_precision_score(target, logit),
            "accuracy": sk.accuracy_score(target, logit > 0),
            "mcc": sk.matthews_corrcoef(target, logit > 0),
            "f1": sk.f1_score(target, logit > 0),
        }
    )


@given(generators)
def test_class_scores_equal_scikit_learns(rng):
    target, logits = rng.integers(9, size=20).astype(float), rng.normal(size=(20, 12))
    predicted = logits.argmax(1)
    expected = {
        "accuracy": sk.accuracy_score(target, predicted),
        "macro_f1": sk.f1_score(target, predicted, average="macro"),
    }
    expected["mcc"] = sk.matthews_corrcoef(target, predicted)
    assert compute_scores("multiclass", target, logits) == pytest.approx(expected)


@given(generators)
def test_errors_and_rank_correlation_equal_scikit_learns_and_scipys(rng):
    target, output, query = (rng.integers(9, size=60).astype(float), rng.normal(size=60).round(1), np.arange(60) % 3)
    scores = compute_scores("regression", target, output, query)
    assert scores["rmse"] == pytest.approx(sk.root_mean_squared_error(target, output))
    assert scores["mae"] == pytest.approx(sk.mean_absolute_error(target, output))
    assert scores["mse"] == pytest.approx(sk.mean_squared_error(target, output))
    assert scores["spearman"] == pytest.approx(
        np.mean([stats.spearmanr(target[q::3], output[q::3])[0] for q in range(3)])
    )


@pytest.mark.parametrize(
    ("metric", "score"), [("f1", sk.f1_score), ("accuracy", sk.accuracy_score), ("auroc", sk.matthews_corrcoef)]
)
def test_the_threshold_is_the_best_of_an_exhaustive_search(metric, score):
    rng = np.random.default_rng(0)
    target = (rng.random(200) < 0.2).astype(float)
    logits = np.round(rng.normal(3 * target - 6, 2))
    expected = max(score(target, logits > threshold) for threshold in np.arange(-15.5, 5))
    assert score(target, logits > fit_threshold(target, logits, metric)) == pytest.approx(expected)


def test_a_constant_baseline_may_predict_all_positive_and_a_rare_class_keeps_the_default_threshold():
    assert fit_threshold(np.repeat([0.0, 1], [90, 10]), np.full(100, -2.0), "f1") < -2
    assert fit_threshold(np.repeat([0.0, 1], [96, 4]), np.arange(100.0), "f1") == 0


def test_precision_counts_true_ties_and_gives_a_constant_scorer_chance():
    target = np.array([5.0, 4, 4, 1, 0])
    assert compute_precision_at_k(2, target, np.array([9.0, 0, 8, 1, 1])) == 1
    assert compute_precision_at_k(2, target, np.array([9.0, 0, 0, 8, 1])) == 0.5
    assert compute_precision_at_k(2, target, np.zeros(5)) == pytest.approx(3 / 5)


def test_the_conformal_margin_is_the_finite_sample_quantile():
    assert compute_conformal_margin(-np.arange(1.0, 20)) == 18
    assert compute_conformal_margin(np.arange(1.0, 10)) == 9
    assert compute_conformal_margin(np.arange(1.0, 9)) is None


def test_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logit = rng.normal(size=20_000)
    target = (rng.random(20_000) < expit(logit)).astype(float)
    assert fit_temperature(np.column_stack([0 * logit, 3 * logit]), target) == pytest.approx(3, rel=0.05)
