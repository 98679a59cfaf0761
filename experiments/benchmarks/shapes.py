"""Time and peak memory of every model on one extreme thread: a chain, or a star of replies."""

import argparse
import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import cycle

from experiments.benchmarks.comparison import DEFAULT_MODELS
from experiments.benchmarks.epoch import EpochBenchmark
from experiments.benchmarks.processes import get_peak_gigabytes
from experiments.benchmarks.targets import (
    format_table_header,
    format_table_row,
    print_targets,
    run_benchmark,
)
from gmv.errors import GmvError, TruncationWarning
from gmv.threads.repair import build_thread
from gmv.threads.thread import Post, Thread

SHAPES = ("chain", "star")


def create_thread(shape: str, size: int, corpus: list[Thread]) -> Thread:
    """Return a chain of `size` posts or a source with `size` replies, with `corpus`'s texts."""
    texts = cycle(text for thread in corpus for text in thread.texts)
    parents = range(size - 1) if shape == "chain" else [0] * size
    posts = [Post("0", None, next(texts), 0)]
    posts += [Post(str(n), str(parent), next(texts), n) for n, parent in enumerate(parents, 1)]
    return build_thread(shape, posts, label=corpus[0].label)


def measure_shape(model: str, shape: str, size: int) -> list[str]:
    """Return the cells for a prediction and a training step. Call it in a new process."""
    benchmark = EpochBenchmark(model)
    corpus, untrained = benchmark.threads, benchmark.build_classifier().inference_model
    thread = create_thread(shape, size, corpus)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TruncationWarning)
        untrained.predict_logits([min(corpus, key=len)])  # warm-up
        # Predicting comes first, since it needs less memory and `ru_maxrss` never falls.
        start = time.perf_counter()
        untrained.predict_logits([thread])
        predicting = _format_usage(time.perf_counter() - start)
        benchmark.threads = [min(corpus, key=len)]
        benchmark.time_epochs(1)
        benchmark.threads = [thread]
        training = _format_usage(benchmark.time_epochs(1)[0])
    footnote = " †" if any(warning.category is TruncationWarning for warning in caught) else ""
    return [predicting + footnote, training + footnote]


def _format_usage(seconds: float) -> str:
    return f"{seconds:.2f} s, {get_peak_gigabytes(resource.getrusage(resource.RUSAGE_SELF)):.2f} GB"


def main(models: list[str], size: int) -> None:
    # Each process is forked from one that has done the imports, and nothing else.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["experiments.benchmarks.worker"])
    names = [f"{shape.title()}: {stage}" for shape in SHAPES for stage in ("predicting", "a step")]
    print(format_table_header(["Model", *names]), flush=True)
    failures = []
    # gmv_bert reads each post by itself, whatever the shape, and would take ten minutes.
    for model in models or [name for name in DEFAULT_MODELS if name != "gmv_bert"]:
        cells = [model]
        for shape in SHAPES:
            try:
                with ProcessPoolExecutor(1, context) as executor:
                    cells += executor.submit(measure_shape, model, shape, size).result()
            except (GmvError, BrokenProcessPool) as error:
                cells += ["failed"] * 2
                failures.append(f"{model} on the {shape}: {error}")
        print(format_table_row(cells), flush=True)
    print(
        f"\nThe chain has {size:,} posts, and the star is a source with {size:,} direct replies. "
        "Predicting includes computing the features. Memory is the whole process's peak, with "
        "PHEME loaded. † The model reads only a thread's first posts.\n"
    )
    if failures:
        raise GmvError("\n".join(failures))
    print_targets("One extreme thread", [("Every model on both threads", "ran", "", True)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make benchmark-shapes", description=__doc__)
    parser.add_argument("models", nargs="*", help="default: all but gmv_bert")
    parser.add_argument("--size", type=int, default=10_000, metavar="POSTS")
    run_benchmark(lambda: main(**vars(parser.parse_args())))
