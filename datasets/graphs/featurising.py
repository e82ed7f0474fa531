"""Batch featurisation. RDKit holds the GIL, so a long list of molecules is divided among processes."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched, chain

from graphtune.datasets.graphs.featuriser import Featuriser, try_each
from graphtune.datasets.graphs.packed import Graph
from graphtune.errors import InputError

MOLECULES_PER_PROCESS = 2000  # the minimum that amortises the start of a process
BATCH_SIZE = 250


def try_featurise_texts(featuriser: Featuriser, texts: Sequence[str]) -> Iterator[Graph | InputError]:
    """Return the graph or the `InputError` of each of `texts`, in order."""
    return _map_batches(featuriser.try_build_graphs, featuriser, texts)


def try_canonicalise_texts(featuriser: Featuriser, texts: Sequence[str]) -> Iterator[str | InputError]:
    """Return the canonical name or the `InputError` of each of `texts`, in order."""
    return _map_batches(partial(try_each, featuriser.canonicalise_name), featuriser, texts)


def _map_batches[T](
    convert_batch: Callable[[Sequence[str]], list[T]], featuriser: Featuriser, texts: Sequence[str]
) -> Iterator[T]:
    """Apply `convert_batch` to `texts`. Other processes start work before the results are read."""
    batches = batched(texts, BATCH_SIZE)
    process_count = len(texts) // MOLECULES_PER_PROCESS if featuriser.features.is_molecular else 1
    if process_count < 2:
        return chain.from_iterable(map(convert_batch, batches))
    from joblib import Parallel, cpu_count, delayed

    # joblib warns of unread results, which the caller leaves after an error or Ctrl-C.
    warnings.filterwarnings("ignore", r"\d+ tasks .* adjusting the input task iterator", module="joblib")
    parallel = Parallel(min(process_count, cpu_count()), return_as="generator", pre_dispatch="all", batch_size=1)
    return chain.from_iterable(parallel(map(delayed(convert_batch), batches)))


def featurise_texts(featuriser: Featuriser, texts: Sequence[str]) -> Iterator[Graph]:
    for result in try_featurise_texts(featuriser, texts):
        if isinstance(result, InputError):
            raise result
        yield result
