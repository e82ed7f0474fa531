"""What a search found out about its settings, as `summary.json` keys, sentences and lines for the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from graphtune.models.evaluation.metrics import format_metric_name
from graphtune.tuner.formatting import format_count, format_value
from graphtune.tuner.search.effects import Effect, ValueEffect, compare_with_winner, compute_effects
from graphtune.tuner.store.documents import RunManifest, RunResult
from graphtune.tuner.store.trial_log import TrialLog


@dataclass(frozen=True)
class Findings:
    metric: str
    last_epoch: int  # of the longest trial
    effects: dict[str, Effect]
    is_winner_clear: bool | None  # None if there are too few trials
    winner_sentence: str

    @classmethod
    def from_search(cls, manifest: RunManifest, trial_log: TrialLog, result: RunResult) -> Self:
        trials, parameter_space, metric = trial_log.trials, manifest.parameter_space, trial_log.metric
        effects = compute_effects(trials, parameter_space, metric)
        sentence = "There are too few trials to tell whether the winner is clear of noise."
        findings = cls(metric, max(trial.epoch_count for trial in trials), effects, None, sentence)
        if len(result.finalists) > 1:  # the finals chose the winner, on more seeds than the search had
            tied_count = sum(finalist.tied for finalist in result.finalists if finalist.trial != result.of[0])
            is_clear = not tied_count
            evidence = (
                f"it is tied with {format_count(tied_count, 'other finalist')}" if tied_count else "no finalist ties"
            )
        else:
            comparison = compare_with_winner(trials, parameter_space, metric, effects)
            if comparison.is_clear is None or comparison.tied_trials[0].params != trials[result.of[0]].params:
                return findings
            is_clear = comparison.is_clear
            evidence = (
                f"it leads the next completed combination by {comparison.lead:.2g}, "
                f"and noise explains up to {comparison.margin:.2g}"
            )
        sentence = f"The winner is {'clear' if is_clear else 'not clear'} of noise: {evidence}."
        return replace(findings, is_winner_clear=is_clear, winner_sentence=sentence)

    @property
    def judged_effects(self) -> dict[str, Effect]:
        """The `effects` for which there are enough trials."""
        return {name: effect for name, effect in self.effects.items() if effect.epoch is not None}

    @property
    def insignificant_names(self) -> list[str]:
        """The settings that have enough trials, and no effect that exceeds noise."""
        return [name for name, effect in self.judged_effects.items() if not effect.significant]

    @property
    def conclusion(self) -> str:
        """Which settings matter, and whether the winner is clear of noise. Empty if no setting was varied."""
        judged_effects, sentences = self.judged_effects, []
        if names := [name for name, effect in judged_effects.items() if effect.significant]:
            verb = "matter" if len(names) > 1 else "matters"
            sentences.append(f"Of the settings, {_join_names(names, 'and')} {verb} {self._describe_epochs(names)}.")
        if names := self.insignificant_names:
            sentences.append(f"No effect of {_join_names(names, 'or')} exceeds noise {self._describe_epochs(names)}.")
        if names := [name for name in self.effects if name not in judged_effects]:
            sentences.append(
                f"There are too few trials to tell whether {_join_names(names, 'or')} matters: "
                "search with more --trials or --repeats."
            )
        return " ".join([*sentences, self.winner_sentence]) if sentences else ""

    def to_summary(self) -> dict[str, Any]:
        return {
            "effects": {name: asdict(effect) for name, effect in self.effects.items()},
            "winner_clear": self.is_winner_clear,
            "conclusion": self.conclusion,
        }

    def generate_fields(self) -> Iterator[tuple[str, str]]:
        """Yield the terminal's lines, as labels and texts."""
        if self.conclusion:
            yield "Settings", self.conclusion
        if self.judged_effects:
            yield (
                "Effects",
                f"validation {format_metric_name(self.metric)} minus that at the best value (95% interval):",
            )
        for name, effect in self.judged_effects.items():
            heading = f"{name}, epoch {effect.epoch}"
            for value in effect.values:
                yield "", f"{heading:<21} {format_level(value):<19} {format_difference(value)}"
                heading = ""

    def _describe_epochs(self, names: Sequence[str]) -> str:
        epochs = [str(epoch) for epoch in sorted({self.effects[name].epoch or 0 for name in names})]
        return f"at {'epochs' if len(epochs) > 1 else 'epoch'} {_join_names(epochs, 'and')} of {self.last_epoch}"


def format_level(value: ValueEffect) -> str:
    return " to ".join(map(format_value, value.bin or [value.value]))


def format_difference(value: ValueEffect) -> str:
    if value.difference is None:
        return "too few trials"
    if value.lower == value.upper == 0:
        return "best"
    return f"{value.difference:+.3g} ({value.lower:+.3g} to {value.upper:+.3g})"


def _join_names(names: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]
