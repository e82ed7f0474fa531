"""One molecule as SVG, with groups of its atoms shaded and labelled."""

import re
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdDepictor
from rdkit.Chem.Draw import rdMolDraw2D

from graphtune.datasets.graphs.molecules import parse_smiles, pin_rdkit_settings
from graphtune.datasets.graphs.packed import FloatArray

WIDTH, MAX_HEIGHT, MARGIN = 420, 400, 44  # the margin leaves room for labels
BOND_LENGTH = 30  # pixels, unless the molecule must shrink to fit
LABEL_SIZE, CHARACTER_WIDTH = 13, 0.6  # the width is a fraction of the font size
LABEL_GAPS, CLEARANCE = (0.55, 0.85), 0.5  # in bonds: from a label to its group, and to anything else


class Highlight(NamedTuple):
    atoms: Sequence[int]
    colour: str | None
    label: str = ""


class MoleculeDrawing:
    @pin_rdkit_settings()
    def __init__(self, smiles: str) -> None:
        self.molecule = parse_smiles(smiles)
        rdDepictor.Compute2DCoords(self.molecule)
        rdDepictor.NormalizeDepiction(self.molecule, scaleFactor=1 / 1.5)  # bonds get a length of 1
        rdDepictor.StraightenDepiction(self.molecule)
        extent = np.ptp(self.molecule.GetConformer().GetPositions()[:, :2], axis=0)
        available_size = np.array([WIDTH, MAX_HEIGHT]) - 2 * MARGIN
        self.bond_length = float(min(BOND_LENGTH, *(available_size / extent.clip(1))))
        self.height = round(extent[1] * self.bond_length) + 2 * MARGIN

    @pin_rdkit_settings()
    def to_svg(self, highlights: Sequence[Highlight]) -> str:
        canvas = rdMolDraw2D.MolDraw2DSVG(WIDTH, self.height)
        options = canvas.drawOptions()
        options.useBWAtomPalette()
        options.fixedBondLength = self.bond_length
        options.clearBackground = False
        options.bondLineWidth = 1.5
        canvas.DrawMolecule(self.molecule)
        canvas.FinishDrawing()
        points = np.array([tuple(canvas.GetDrawCoords(atom.GetIdx())) for atom in self.molecule.GetAtoms()])
        skeleton = re.sub(r"<\?xml.*?\?>| class='[^']*'", "", canvas.GetDrawingText())
        shades = [self._draw_highlight(highlight, points) for highlight in highlights if highlight.colour]
        return "".join(
            [*shades, skeleton, *self._draw_labels([highlight for highlight in highlights if highlight.label], points)]
        )

    def _draw_highlight(self, highlight: Highlight, points: FloatArray) -> str:
        """Draw a dot for each atom of `highlight`, and a bar for each bond between them."""
        bonds = [bond for bond in _list_bonds(self.molecule) if set(bond) <= set(highlight.atoms)]
        links = [(atom, atom) for atom in highlight.atoms] + bonds
        path = "".join("M{:.1f} {:.1f}L{:.1f} {:.1f}".format(*points[a], *points[b]) for a, b in links)
        width = 0.85 * self.bond_length
        stroke = f'stroke="{highlight.colour}" stroke-width="{width:.1f}" stroke-linecap="round"'
        return f'<path class="shade" d="{path}" {stroke}/>'

    def _draw_labels(self, highlights: Sequence[Highlight], points: FloatArray) -> list[str]:
        """Position each label next to its group, minimising overlap with atoms and earlier labels."""
        angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        labels, occupied = [], self._find_occupied_points(points)
        for highlight in highlights:
            half_size = np.array([len(highlight.label) * CHARACTER_WIDTH, 1]) * LABEL_SIZE / 2
            offsets = directions / np.abs(directions / half_size).max(1, keepdims=True)
            offsets = np.vstack([offsets + directions * gap * self.bond_length for gap in LABEL_GAPS])
            candidates = (points[list(highlight.atoms)] + offsets[:, None]).reshape(-1, 2)
            candidates = candidates.clip(half_size, np.array([WIDTH, self.height]) - half_size)
            gaps = np.linalg.norm((np.abs(candidates[:, None] - occupied) - half_size).clip(0), axis=2)
            cost = np.square((CLEARANCE * self.bond_length - gaps).clip(0)).sum(1)
            cost -= gaps.clip(0, 2 * self.bond_length).mean(1)
            cost += gaps[:, highlight.atoms].min(1) / 2
            x, y = position = candidates[cost.argmin()]
            occupied = np.vstack([occupied, position - half_size, position, position + half_size])
            style = 'font-weight="bold"' if highlight.colour else 'fill="#666"'
            labels.append(
                render_text(x, y + LABEL_SIZE / 3, highlight.label, LABEL_SIZE, f'text-anchor="middle" {style}')
            )
        return labels

    def _find_occupied_points(self, points: FloatArray) -> FloatArray:
        """Return the points that a label should avoid: atoms, bond midpoints, and the H beside an O or N."""
        occupied = [*points, *((points[a] + points[b]) / 2 for a, b in _list_bonds(self.molecule))]
        for atom in self.molecule.GetAtoms():
            if atom.GetSymbol() != "C" and atom.GetTotalNumHs():
                occupied += [points[atom.GetIdx()] + (side * self.bond_length, 0) for side in (-0.5, 0.5)]
        return np.array(occupied)


def render_text(x: float, y: float, text: str, size: int, attributes: str = "") -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}" {attributes}>{escape(printable)}</text>'


def _list_bonds(molecule: Chem.Mol) -> list[tuple[int, int]]:
    return [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds()]
