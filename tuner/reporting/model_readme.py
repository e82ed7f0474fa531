"""`model/README.md`: what a saved model predicts, from what data, how well, and how to run it."""

from importlib.resources import files
from pathlib import Path

import jinja2

from graphtune.models.evaluation.comparison import summarize_comparison
from graphtune.models.evaluation.metrics import format_metric_name, get_metric_direction
from graphtune.models.family import get_family
from graphtune.models.pairs.metadata import PairMetadata
from graphtune.search_spaces.schema import USER_NETWORK
from graphtune.storage import write_bytes
from graphtune.tuner.reporting.model_usage import describe_usage, format_code
from graphtune.tuner.store.documents import RunManifest, RunResult

README_FILE = "README.md"
LOAD_COMMAND = """python -c 'import graphtune; print(graphtune.load(".", trust_code=True))'"""


def write_model_readme(
    model_directory: Path,
    manifest: RunManifest,
    result: RunResult,
    *,
    is_refitted: bool = False,
    refit_trial_number: int | None = None,
) -> None:
    """Describe a model that this process has just saved, so any code in it is trusted. The file has no checksum.

    `result` holds the scores of the run's own model. `refit_trial_number` is the value of `refit --trial`.
    """
    from graphtune.models.device import set_gpu_allowed

    with set_gpu_allowed(False):
        model = get_family(manifest.family).load(model_directory, trust_code=True)
    usage, data = describe_usage(model), manifest.data
    learners = model.metadata.learners if isinstance(model.metadata, PairMetadata) else [manifest.family]
    needs_trust = usage is None or ":" in manifest.family or USER_NETWORK in learners
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {
        "code": format_code,
        "score": lambda value: f"{value:.4g}",
        "count": lambda value: f"{value:,}",
    }
    template = environment.from_string((files("graphtune.tuner.reporting") / "model_readme.md.jinja").read_text())
    text = template.render(
        data=data,
        result=result,
        model=model,
        usage=usage,
        learners=learners,
        pretrained=manifest.pretrained,
        is_refitted=is_refitted,
        refit_trial_number=refit_trial_number,
        metric_name=format_metric_name(data.metric),
        is_higher_better=get_metric_direction(data.metric) > 0,
        verdict=summarize_comparison(result, data.metric),
        needs_trust=needs_trust,
        command=usage.build_command(needs_trust) if usage else LOAD_COMMAND,
    )
    write_bytes(model_directory / README_FILE, text.encode())
