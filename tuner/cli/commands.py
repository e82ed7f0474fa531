"""The `graphtune` command. Only this prints errors and chooses the exit status."""

import errno
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from graphtune.errors import InputError, RunError, quote_text
from graphtune.output_paths import require_output_file
from graphtune.tuner import api
from graphtune.tuner.cli.arguments import build_parser

_PATH_ERRNOS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.EROFS, errno.ENAMETOOLONG)


def main(arguments: Sequence[str] | None = None) -> int:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # torch's idle threads otherwise spin, and starve the rest
    try:
        options = vars(build_parser().parse_args(arguments))
        if "set" in options:
            options["set"] = {
                key: [v.strip() for v in text.split(",")] for key, text in _parse_assignments(options["set"]).items()
            }
        if "conditions" in options:
            options["conditions"] = _parse_assignments(options["conditions"])
        COMMANDS[options.pop("command")](**options)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 1
    except (InputError, RunError, OSError) as error:
        code = getattr(error, "errno", None)
        advice = ". Nothing is lost: free some space and run the same command" if code == errno.ENOSPC else ""
        print(f"graphtune: {error}{advice}", file=sys.stderr)
        return 2 if isinstance(error, InputError) or code in _PATH_ERRNOS else 1
    return 0


def _parse_assignments(assignments: list[str]) -> dict[str, str]:
    values_by_key = {}
    for assignment in assignments:
        key, _, value = assignment.partition("=")  # a SMILES may contain "="
        if not key or not value or key.strip() in values_by_key:
            raise InputError(f"{quote_text(assignment)} must be KEY=VALUE, with each key given once")
        values_by_key[key.strip()] = value
    return values_by_key


def _run_predict(run: str, out: str, measured: str | None = None, trust_code: bool = False, **options: Any) -> None:
    model = api.load(run, trust_code=trust_code).apply_measurements(measured, options.get("graphs"))
    _print_prediction_summary(model.predict_file(out=out, **options), out, model.notes)


def _run_screen(run: str, out: str, measured: str | None = None, trust_code: bool = False, **options: Any) -> None:
    model = api.load(run, trust_code=trust_code).apply_measurements(measured, options.get("graphs"))
    selection_flag = next((f"--{name}" for name in ("top", "suggest") if name in options), None)
    _print_prediction_summary(model.screen(out=out, **options), out, model.notes, selection_flag)


def _run_score(run: str, file: str, **options: Any) -> None:
    result = api.score(run, file, **options)
    groups = {"all rows": {"rows": result["rows"], **result["scores"]}, **result["by_novelty"], **result["by_new_role"]}
    label_width = max(map(len, groups)) + 2
    for name, scores in groups.items():
        metrics = "  ".join(
            f"{metric} {value:{',' if isinstance(value, int) else '.4g'}}"
            for metric, value in scores.items()
            if metric != "rows"
        )
        print(f"{name:<{label_width}}{scores['rows']:>9,}  {metrics}")
    for name, threshold in result["decision_thresholds"].items():
        print(f"Decision threshold of {name}: {threshold:.4g}")
    if result["transform"]:
        print(f"Scores are of the {result['transform']} of the target, which the model was trained on")
    if result["measured"]:
        print(f"{result['measured']:,} rows are in the --measured table, and were not scored")
    if result["left_out"]:
        print(f"{result['left_out']:,} rows have no readable target or no prediction; `graphtune predict` says why")


def _run_compare(runs: list[str], **options: Any) -> None:
    from graphtune.tuner.reporting.comparison import format_comparison

    print(*format_comparison(api.compare(runs, **options)), sep="\n")


def _print_prediction_summary(
    counts: Counter[str], out: str, notes: list[str], selection_flag: str | None = None
) -> None:
    if counts["error"] == counts["rows"]:
        raise InputError(f"no row could be scored: the `error` column of {out} says why")
    print(f"Scored {counts['rows'] - counts['error']:,} of {counts['rows']:,} rows and wrote {out}")
    if "suggested" in counts:
        print(f"Suggested {counts['suggested']:,} rows. {counts['measured']:,} were skipped as pairs already measured")
    prefix = f"without {selection_flag}, " if selection_flag else ""
    if counts["error"]:
        print(f"{counts['error']:,} have no prediction: {prefix}the `error` column says why")
    if counts["warning"]:
        print(f"{counts['warning']:,} have a warning: {prefix}the `warning` column says why")
    for note in notes:
        print(note)


def _run_explain(
    run: str, first: str, out: str, partners: Sequence[str] = (), trust_code: bool = False, **options: Any
) -> None:
    from graphtune.models.pairs.explanation.result import EXPLANATION_SUFFIXES

    require_output_file(Path(out), EXPLANATION_SUFFIXES)
    model = api.load(run, trust_code=trust_code)
    explanation = model.explain(first, *partners, **options)
    explanation.save(out)
    print(f"Wrote {out}", *explanation.collect_notes(), sep="\n")


def _run_list() -> None:
    from graphtune.tuner.cli.listing import format_listing

    print("\n".join(format_listing()))


COMMANDS: dict[str, Callable[..., object]] = {
    "search": api.search,
    "prepare": api.prepare,
    "evaluate": api.evaluate,
    "predict": _run_predict,
    "score": _run_score,
    "compare": _run_compare,
    "refit": api.refit,
    "screen": _run_screen,
    "explain": _run_explain,
    "report": lambda **options: print(f"Wrote {api.report(**options)}"),
    "list": _run_list,
}
