"""The result of `explain`, and its SVG and JSON files."""

import json
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path

from graphtune.models.pairs.explanation.records import ExplanationData
from graphtune.output_paths import require_output_file
from graphtune.storage import write_bytes

EXPLANATION_SUFFIXES = (".svg", ".json")


@dataclass(frozen=True, kw_only=True)
class Explanation(ExplanationData):
    def svg(self) -> str:
        # Imported here, so that loading a model does not load RDKit's drawing libraries.
        from graphtune.models.pairs.explanation.drawing import draw_explanation

        return draw_explanation(self)

    _repr_svg_ = svg

    def save(self, out: str | PathLike[str]) -> None:
        """Write `out`, an `.svg` or `.json` file. The JSON is an object for one partner, and a list for several."""
        path, records = Path(out), [asdict(pair) for pair in self.pairs]
        require_output_file(path, EXPLANATION_SUFFIXES)
        text = self.svg() if path.suffix.lower() == ".svg" else json.dumps(records if len(records) > 1 else records[0])
        write_bytes(path, f"{text}\n".encode())
