"""`graphtune list`."""

from collections.abc import Iterator

from graphtune.datasets.catalogue import get_dataset
from graphtune.search_spaces.schema import list_space_names, load_space


def format_listing() -> Iterator[str]:
    for name in list_space_names():
        space = load_space(name)
        yield f"{name}: {space.about} (presets: auto, {', '.join(space.presets)})"
        if not space.datasets:
            yield "  no built-in dataset: give your table with --data"
        for dataset_name in space.datasets:
            entry = get_dataset(dataset_name)
            missing_sources = [source for source in entry.sources if not source.find_local_path()]
            state = (
                "present"
                if not missing_sources
                else "downloads"
                if all(source.url for source in missing_sources)
                else "missing"
            )
            yield f"  {dataset_name:<14}{state:<11}{entry.size}"
            yield f"  {'':<25}{entry.citation}. Licence: {entry.licence}"
        yield ""
    yield "downloads: fetched on first use. missing: put your copy under GRAPHTUNE_DATA (docs/data.md)."
