"""An explanation as a page of SVG: a row for each partner, then the legend and the model's notes."""

import textwrap
from collections.abc import Sequence
from itertools import batched

from graphtune.models.pairs.explanation.records import ExplanationData, PairExplanation
from graphtune.models.pairs.explanation.shading import EffectShader, GateShader, Legend, Shading
from graphtune.models.pairs.explanation.structure import CHARACTER_WIDTH, WIDTH, MoleculeDrawing, render_text

COLUMN_COUNT, MARGIN = 2, 16
PAGE_WIDTH = COLUMN_COUNT * WIDTH
BAR_WIDTH, BAR_HEIGHT = 280, 14
MAX_CAPTION_LENGTH = 60
BOLD, GREY, CENTRED = 'font-weight="bold"', 'fill="#555"', 'text-anchor="middle"'


def draw_explanation(explanation: ExplanationData) -> str:
    shader = GateShader(explanation) if explanation.gate else EffectShader(explanation)
    page = _SvgPage()
    page.add_text(shader.title, 17, BOLD)
    page.add_text(", ".join(f"{name} = {value}" for name, value in explanation.conditions.items()), 13)
    for pair in explanation.pairs:
        page.add_separator()
        page.add_text(_format_prediction(pair, explanation), 14)
        if pair.warning:
            page.add_text(f"Warning: {pair.warning}", 12, 'fill="#a33"')
        panels = [
            (explanation.roles[i], smiles, shader.compute_shading(pair, i)) for i, smiles in enumerate(pair.smiles)
        ]
        for row in batched(panels, COLUMN_COUNT):
            page.add_molecules(row)
    page.add_separator()
    page.add_legend(shader.build_legend())
    for note in explanation.notes:
        page.add_text(note, 12, BOLD)
    return page.to_svg()


def _format_prediction(pair: PairExplanation, explanation: ExplanationData) -> str:
    if explanation.task == "multiclass":
        value = f"Predicted class: {pair.prediction} (probability {_format_probability(pair.probability or 0)})"
    elif explanation.task == "binary":
        value = f"Predicted probability: {_format_probability(float(pair.prediction))}"
    else:
        interval = "no interval" if pair.lower is None else f"90% interval {pair.lower:.4g} to {pair.upper:.4g}"
        value = f"Prediction: {pair.prediction:.4g} ({interval})"
    return f"{value}. Novelty: {pair.novelty}." if pair.novelty else value


def _format_probability(value: float) -> str:
    return "over 0.999" if value > 0.999 else f"{value:.3g}"


class _SvgPage:
    """Each `add_*` method appends below `y`, and advances it."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.y = MARGIN // 2

    def add_text(self, text: str, size: int, attributes: str = "") -> None:
        for line in textwrap.wrap(text, int((PAGE_WIDTH - 2 * MARGIN) / (CHARACTER_WIDTH * size))):
            self.y += round(1.4 * size)
            self.parts.append(render_text(MARGIN, self.y, line, size, attributes))

    def add_separator(self) -> None:
        self.y += 12
        self.parts.append(f'<path d="M{MARGIN} {self.y}H{PAGE_WIDTH - MARGIN}" stroke="#ddd"/>')

    def add_molecules(self, panels: Sequence[tuple[str, str, Shading]]) -> None:
        """Draw each (role, SMILES, shading) of `panels` in one row, with a caption below it."""
        structures = [MoleculeDrawing(smiles) for _, smiles, _ in panels]
        height = max(structure.height for structure in structures)
        for column, (structure, (role, smiles, shading)) in enumerate(zip(structures, panels, strict=True)):
            x, y = column * WIDTH, self.y + (height - structure.height) // 2
            caption = f"{role}: {smiles}"
            if len(caption) > MAX_CAPTION_LENGTH:
                caption = caption[: MAX_CAPTION_LENGTH - 1] + "…"
            self.parts.append(f'<g transform="translate({x} {y})">{structure.to_svg(shading.highlights)}</g>')
            for y_offset, line in ((8, caption), (23, shading.note)):
                self.parts.append(render_text(x + WIDTH / 2, self.y + height + y_offset, line, 11, f"{CENTRED} {GREY}"))
        self.y += height + 20

    def add_legend(self, legend: Legend) -> None:
        left, top = (PAGE_WIDTH - BAR_WIDTH) // 2, self.y + 14
        steps = len(legend.colours) - 1
        name = "scale" + "".join(legend.colours).replace("#", "")  # pictures on one web page share their ids
        stops = "".join(
            f'<stop offset="{i / steps}" stop-color="{colour}"/>' for i, colour in enumerate(legend.colours)
        )
        self.parts += [
            f'<linearGradient id="{name}">{stops}</linearGradient>',
            f'<rect x="{left}" y="{top}" width="{BAR_WIDTH}" height="{BAR_HEIGHT}" fill="url(#{name})" stroke="#bbb"/>',
            render_text(left - 10, top + 11, legend.end_labels[0], 12, 'text-anchor="end"'),
            render_text(left + BAR_WIDTH + 10, top + 11, legend.end_labels[1], 12),
            *(
                render_text(left + BAR_WIDTH * i / steps, top + 29, tick, 12, CENTRED)
                for i, tick in enumerate(legend.ticks)
            ),
        ]
        self.y = top + 34
        for sentence in legend.sentences:
            self.add_text(sentence, 12, GREY)

    def to_svg(self) -> str:
        height = self.y + MARGIN
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{PAGE_WIDTH}" height="{height}" '
            f'viewBox="0 0 {PAGE_WIDTH} {height}" font-family="Helvetica, Arial, sans-serif">'
            f'<rect width="100%" height="100%" fill="white"/>{"".join(self.parts)}</svg>'
        )
