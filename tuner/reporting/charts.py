"""The report's figures, as SVG. A figure with nothing to show is None."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from graphtune.models.evaluation.metrics import format_metric_name, get_metric_direction
from graphtune.models.family import Plot
from graphtune.tuner.parameter_space import ParameterSpace, is_numeric
from graphtune.tuner.reporting.findings import Findings, format_level
from graphtune.tuner.search.effects import Effect
from graphtune.tuner.search.score_table import build_score_tables, list_levels
from graphtune.tuner.store.trial_log import Trial

ORANGE, BLUE, GREY = "#d9620f", "#2b6cb0", "#a0a7b0"
MAX_CURVES = 200
STRUCTURE_PIXELS = (200, 160)


def plot_learning_curves(ranked_trials: Sequence[Trial], best_trial: Trial, metric: str) -> str:
    axes, used_labels = _create_axes("epoch", f"validation {format_metric_name(metric)}"), set()
    for trial in (*reversed([trial for trial in ranked_trials[:MAX_CURVES] if trial is not best_trial]), best_trial):
        label = "winner" if trial is best_trial else trial.status or "unfinished"
        x, y = zip(*((epoch.epoch, epoch.val[metric]) for epoch in trial.curve if epoch.val), strict=True)
        axes.plot(
            x,
            y,
            color={"winner": ORANGE, "completed": BLUE}.get(label, GREY),
            linewidth=2.2 if trial is best_trial else 1,
            marker="x" if label == "pruned" else ".",
            markevery=[len(x) - 1],
            label=None if label in used_labels else label,
        )
        used_labels.add(label)
    _limit_y_axis(axes, metric, best_trial.score)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)
    return _render_svg(axes)


def plot_heat_map(
    trials: Sequence[Trial], parameter_space: ParameterSpace, findings: Findings
) -> tuple[str, int] | None:
    """Plot the mean score at each pair of values of the first two numeric settings. Also return the scores' epoch."""
    names = [name for name, values in parameter_space.searched_distributions.items() if is_numeric(values)][:2]
    tables = build_score_tables(trials, findings.metric)
    if len(names) < 2 or not tables:
        return None
    epoch = min(findings.effects[name].epoch or 0 for name in names)
    table = next(table for table in tables if table.epoch >= epoch)
    row_levels, column_levels = (
        list_levels(parameter_space, name, [trial.params for trial in trials]) for name in names
    )
    cells = np.full((len(row_levels), len(column_levels)), np.nan)
    axes = _create_axes(names[1], names[0])
    for row, column in np.ndindex(cells.shape):
        is_in_cell = [
            params.get(names[0]) in row_levels[row] and params.get(names[1]) in column_levels[column]
            for params in table.params
        ]
        if any(is_in_cell):
            cells[row, column] = table.scores[is_in_cell].mean()
            text = f"{get_metric_direction(findings.metric) * cells[row, column]:.3g}"
            axes.text(column, row, text, ha="center", va="center", fontsize=8)
    if np.isnan(cells).all():
        return None
    axes.imshow(cells, cmap="Oranges", alpha=0.6, origin="lower", aspect="auto")
    for set_ticks, name in zip((axes.set_yticks, axes.set_xticks), names, strict=True):
        labels = list(map(format_level, findings.effects[name].values))
        set_ticks(range(len(labels)), labels, fontsize=8)
    return _render_svg(axes), table.epoch


def plot_effect(name: str, effect: Effect, metric: str) -> str:
    """Plot each value's difference from the best value, with its interval."""
    axes = _create_axes(f"validation {format_metric_name(metric)} minus that at the best value", name)
    assert isinstance(axes.figure, Figure)
    axes.figure.set_figheight(0.6 + 0.28 * len(effect.values))
    axes.axvline(0, color=GREY, linewidth=1, linestyle="--")
    for index, value in enumerate(effect.values):
        if value.difference is not None and value.lower is not None and value.upper is not None:
            colour = BLUE if value.lower <= 0 <= value.upper else ORANGE
            axes.plot([value.lower, value.upper], [index, index], color=colour)
            axes.plot([value.difference], [index], color=colour, marker="o")
    axes.set_yticks(range(len(effect.values)), list(map(format_level, effect.values)), parse_math=False)
    axes.set_ylim(len(effect.values) - 0.5, -0.5)
    return _render_svg(axes)


def average_repeats(repeats: Sequence[Trial], metric: str) -> Trial:
    """Return `repeats[0]` with the mean `metric` and the summed seconds of `repeats`, at their common epochs."""
    curve = [
        replace(
            results[0],
            seconds=sum(result.seconds for result in results),
            val={metric: fmean(result.val[metric] for result in results)},
        )
        for results in zip(*(trial.curve for trial in repeats), strict=False)
        if all(result.val for result in results)
    ]
    return replace(repeats[0], curve=curve, timestamps=repeats[0].timestamps[: len(curve)])


def plot_optimization_history(trials: Sequence[Trial], metric: str) -> str | None:
    reports = sorted(
        (
            (time, epoch)
            for trial in trials
            for time, epoch in zip(trial.timestamps, trial.curve, strict=True)
            if epoch.val
        ),
        key=lambda report: report[0],
    )
    if len(reports) < 2:
        return None
    seconds = np.cumsum([epoch.seconds for _, epoch in reports])
    best_scores = np.maximum.accumulate([epoch.get_signed_score(metric) for _, epoch in reports])
    axes = _create_axes("training time, seconds", f"best validation {format_metric_name(metric)}")
    axes.step(seconds, get_metric_direction(metric) * best_scores, where="post", color=ORANGE)
    _limit_y_axis(axes, metric, best_scores[-1])
    return _render_svg(axes)


def render_plot(plot: Plot) -> str:
    axes = _create_axes(plot.x_label, plot.y_label)
    if plot.diagonal:
        limits = [min(*plot.x, *plot.y), max(*plot.x, *plot.y)]
        axes.plot(limits, limits, color=GREY, linewidth=1, linestyle="--")
    axes.plot(
        plot.x,
        plot.y,
        color=ORANGE,
        linestyle="-" if plot.line else "",
        marker="o" if plot.markers else "" if plot.line else ".",
        markersize=6 if plot.markers else 4,
        alpha=1 if plot.line or plot.markers else 0.5,
    )
    if not plot.diagonal:
        axes.set_ylim(bottom=0)
    return _render_svg(axes)


def draw_molecule(smiles: str) -> str:
    from rdkit.Chem.Draw import rdMolDraw2D

    from graphtune.datasets.graphs.molecules import parse_smiles

    canvas = rdMolDraw2D.MolDraw2DSVG(*STRUCTURE_PIXELS, noFreetype=True)
    canvas.drawOptions().fixedBondLength = 24
    rdMolDraw2D.PrepareAndDrawMolecule(canvas, parse_smiles(smiles))
    canvas.FinishDrawing()
    return str(canvas.GetDrawingText())


def _limit_y_axis(axes: Axes, metric: str, best_score: float) -> None:
    """For an error metric, limit the axis around `best_score`, so that early epochs do not dominate the scale."""
    if get_metric_direction(metric) < 0 and best_score:
        axes.set_ylim(-0.9 * best_score, min(axes.get_ylim()[1], -5 * best_score))


def _create_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5, 3.6)).add_axes((0.15, 0.14, 0.82, 0.83))
    axes.set_xlabel(x_label[:60], parse_math=False)
    axes.set_ylabel(y_label[:60], parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _render_svg(axes: Axes) -> str:
    text = io.StringIO()
    assert isinstance(axes.figure, Figure)
    with warnings.catch_warnings(action="ignore"):  # a column name may have characters that the font lacks
        axes.figure.savefig(text, format="svg", metadata={"Date": None}, bbox_inches="tight")
    return text.getvalue()
