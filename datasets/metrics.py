"""Which metric a search optimises. `models/evaluation` computes them."""

from graphtune.datasets.config import Task
from graphtune.datasets.io.tables import normalize_column_name
from graphtune.errors import InputError, quote_text

# The first of each is its default.
METRICS: dict[Task, tuple[str, ...]] = {
    "regression": ("rmse", "mae", "mse", "r2", "spearman"),
    "binary": ("auroc", "average_precision", "accuracy", "mcc", "f1"),
    "multiclass": ("accuracy", "macro_f1", "mcc"),
}
ONE_SIDED_PREFIX = "one_sided_"  # of a metric that also counts bounds, each by how far a prediction violates it
RARE_POSITIVE_FRACTION = 0.1  # below this fraction, AUROC is insensitive to false positives

_TARGET_DESCRIPTIONS = {"regression": "numbers", "binary": "a yes-or-no target", "multiclass": "classes"}
_METRIC_ALIASES = {
    "rmse": ("rootmeansquarederror", "standardisedrmse", "standardizedrmse"),
    "mae": ("meanabsoluteerror", "standardisedmae", "standardizedmae"),
    "mse": ("meansquarederror",),
    "r2": ("r\u00b2", "rsquared", "r2score"),
    "spearman": ("spearmanr", "spearmanrho", "rho"),
    "auroc": ("auc", "rocauc", "aucroc", "roc"),
    "average_precision": ("ap", "prauc", "aucpr", "auprc", "aupr", "prc"),
    "accuracy": ("acc",),
    "mcc": ("matthews", "matthewscorrcoef"),
    "f1": ("f1score",),
    "macro_f1": ("f1", "f1score", "f1macro"),
}


def resolve_metric(name: str | None, task: Task, multi_target: bool = False) -> str:
    """Return the key of metric `name`, or of the default for `task`. With `multi_target`, errors are standardised."""
    task_metrics = METRICS[task]
    alias = name and normalize_column_name(name).removeprefix(normalize_column_name(ONE_SIDED_PREFIX))
    matching_keys = [
        key for key in task_metrics if name is None or alias in (normalize_column_name(key), *_METRIC_ALIASES[key])
    ]
    if not matching_keys:
        raise InputError(
            f"--metric {quote_text(str(name))} is not a metric for {_TARGET_DESCRIPTIONS[task]}. "
            f"Choose from {', '.join(task_metrics)}"
        )
    if multi_target and matching_keys[0] == "mse":
        raise InputError("--metric mse would add up targets of different units. Give rmse, which scales each")
    return (
        f"standardised_{matching_keys[0]}" if multi_target and matching_keys[0] in ("rmse", "mae") else matching_keys[0]
    )
