"""Converts what earlier formats stored to the current ones. Each function returns current content unchanged.

A field that was only added needs no migration: its default is what earlier releases meant.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa
    from torch import Tensor

NOVELTY_LEVEL_COUNT = 3
FIRST_MODEL_FORMAT_WITH_CHECKSUMS = 3


def migrate_pair_spec(spec: Any) -> Any:
    """Single molecules of release 0.2.0 have a spec of their own, with one `heading`."""
    if "heading" not in spec:
        return spec
    targets = spec["targets"]
    return {
        "features": spec["features"],
        "task": spec["task"],
        "single": True,
        "ordered": False,
        "headings": (spec["heading"], spec["heading"]),
        "roles": ("molecule", "molecule"),
        "target": ", ".join(targets),
        "targets": targets if len(targets) > 1 else (),
        "classes": spec.get("classes", ()),
    }


def migrate_pair_examples(examples: "pa.Table") -> "pa.Table":
    """Single molecules of release 0.2.0 have one `graph` column, and number even a single target."""
    if "graph" in examples.column_names:
        for name, stored_name in (("first", "graph"), ("second", "graph"), ("target", "target_0")):
            examples = examples.append_column(name, examples[stored_name])
    return examples


def migrate_graph_table(graphs: "pa.Table") -> "pa.Table":
    """Shards of format 1 have no descriptors."""
    import pyarrow as pa

    if "descriptors" in graphs.column_names:
        return graphs
    return graphs.append_column("descriptors", pa.array([[]] * len(graphs), pa.large_list(pa.float32())))


def migrate_pair_model(content: dict[str, Any]) -> dict[str, Any]:
    """Convert a pair model's `model.json`.

    Formats 1 and 2 hold CGIB or ESAN networks with equal weights, and one calibration for all rows.
    Format 3 has one `tested_roles` for all targets.
    """
    if "tested_roles" in content:
        return content | {"tested_roles_by_target": [content["tested_roles"]]}
    if "members" in content:
        return content
    return _migrate_esan_model(content) if "configs" in content else _migrate_cgib_model(content)


def migrate_esan_weights(state: Mapping[str, "Tensor"], initial_state: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Release 0.2.0 saved no scale of conditions, and gave a single target's scale a column."""
    target_scale = state["target_scale"].reshape(initial_state["target_scale"].shape)
    return {"extra_scale": initial_state["extra_scale"], **state, "target_scale": target_scale}


def get_score_tolerance(scores: Mapping[str, float], end_reason: str | None) -> float:
    """Where a logged last epoch has an `rmse_noise`, its weights were kept if it came within that of the best."""
    return scores.get("rmse_noise", 0) if end_reason == "last epoch" else 0


def _migrate_cgib_model(content: dict[str, Any]) -> dict[str, Any]:
    members = _list_members("cgib", [content["config"], *content.get("others", [])])
    calibration: dict[str, Any] = {key: content[key] for key in ("margin", "spread", "temperature") if key in content}
    return content | {
        "dataset": f"{content['dataset']} (synthetic labels)" if content["synthetic"] else content["dataset"],
        "members": members,
        "calibrations": [{"weights": {"cgib": 1}, **calibration}] * NOVELTY_LEVEL_COUNT,
        "explainer": members[content.get("explainer", 0)] if any(content["gates"]) else None,
        "gates": [gate | {"harm": gate["tiebreak"]} if gate else None for gate in content["gates"]],
    }


def _migrate_esan_model(content: dict[str, Any]) -> dict[str, Any]:
    margins = [{"margin": margin} for margin in content["margins"]]
    calibrations = margins or [{"temperature": temperature} for temperature in content["temperatures"]]
    return content | {
        "members": _list_members("esan", content["configs"]),
        "calibrations": [
            {"weights": {"esan": 1}, **fields} for fields in calibrations for _ in range(NOVELTY_LEVEL_COUNT)
        ],
        "largest": (0, 0),
        "has_training_hashes": False,
        "extra_range": [],
    }


def _list_members(learner: str, settings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    files = ["weights.safetensors", *(f"weights-{index}.safetensors" for index in range(1, len(settings)))]
    return [
        {"learner": learner, "settings": values, "file": file} for values, file in zip(settings, files, strict=True)
    ]
