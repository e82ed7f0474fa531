"""What a trial reports each time it validates."""

from dataclasses import dataclass

from graphtune.models.evaluation.metrics import get_metric_direction


@dataclass(frozen=True)
class EpochResult:
    epoch: int
    seconds: float  # of training and validation since the last report
    lr: float
    train: dict[str, float]
    val: dict[str, float]  # empty if the trial diverged
    end: str | None = None  # why the trial stops itself: "last epoch", "no gain" or "diverged"
    val_seconds: float = 0

    def get_signed_score(self, metric: str) -> float:
        """Larger is better."""
        return get_metric_direction(metric) * self.val[metric]

    def is_new_best(self, best: float, metric: str) -> bool:
        """Whether a trial keeps this epoch in place of the one that scored `best`."""
        return bool(self.val) and self.get_signed_score(metric) >= best
