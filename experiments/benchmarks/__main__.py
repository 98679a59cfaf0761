"""Print each measurement and its target. Run it on an idle machine."""

import argparse
import warnings
from contextlib import ExitStack

from experiments.benchmarks import epoch_tables
from experiments.benchmarks.checkouts import (
    resolve_commit,
    start_commit_worker,
    start_working_tree_worker,
)
from experiments.benchmarks.comparison import (
    BUDGETS,
    DEFAULT_MODELS,
    Result,
    compare_implementations,
)
from experiments.benchmarks.epoch import FOLD
from experiments.benchmarks.lower_bound import measure_peak_flops
from experiments.benchmarks.processes import measure_peak_gigabytes
from experiments.benchmarks.reading import time_reading
from experiments.benchmarks.targets import TargetRow, print_targets, run_benchmark
from gmv.errors import GmvError, TruncationWarning


def main(models: list[str], against: str | None, threads: int | None) -> None:
    if unknown := [model for model in models if model not in BUDGETS]:
        raise GmvError(f"The benchmark has no {unknown[0]}. Choose from {', '.join(BUDGETS)}.")
    if threads is not None and threads < 1:
        raise GmvError(f"--threads must be at least 1, not {threads}.")
    if against:
        resolve_commit(against)  # fail early on an unknown commit
    warnings.simplefilter("ignore", TruncationWarning)
    warnings.filterwarnings("ignore", "Sparse invariant checks")  # of PyG's own batching
    other_rows = [] if models or threads else _benchmark_memory_and_reading()
    results = _benchmark_epochs(list(dict.fromkeys(models or DEFAULT_MODELS)), against, threads)
    rows = [*epoch_tables.check_targets(results, against), *other_rows]
    print_targets(f"PHEME without {FOLD}", rows)


def _benchmark_epochs(
    models: list[str], against: str | None, thread_limit: int | None
) -> list[Result]:
    results = []
    print(epoch_tables.format_header(against), flush=True)
    with ExitStack() as stack:
        workers = [stack.enter_context(start_working_tree_worker())]
        if against:
            workers.append(stack.enter_context(start_commit_worker(against)))
        for model in models:
            results.append(compare_implementations(model, workers, thread_limit))
            print(epoch_tables.format_row(results[-1], against), flush=True)
    if len(results) > 1:
        print(epoch_tables.format_total_row(results, against))
    print(
        "\nEach time is a median, for one epoch on all the training threads. Where fewer were "
        "timed, every implementation had the same subset, and the figures are scaled by post "
        "count. The lower bound is the epoch's matrix products at this processor's float32 peak "
        f"of {measure_peak_flops() / 1e9:.0f} GFLOP/s, plus one fused Adam update per step.\n"
    )
    return results


def _benchmark_memory_and_reading() -> list[TargetRow]:
    memory, seconds = measure_peak_gigabytes(FOLD), time_reading()
    ratio = seconds["first"] / seconds["baseline"]
    return [
        ("Peak memory of a GMVCN run", f"{memory:.2f} GB", "under 1.5 GB", memory < 1.5),
        ("Baseline: `tarfile` and `json` alone", f"{seconds['baseline']:.1f} s", "", True),
        ("First read against the baseline", f"{ratio:.2f}×", "under 1.5×", ratio < 1.5),
        ("Cached load", f"{seconds['cached']:.2f} s", "under 1 s", seconds["cached"] < 1),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make benchmark", description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        help="default: all but plan and hier_transformer, then memory and reading",
    )
    parser.add_argument("--against", metavar="COMMIT", help="time this commit's models too")
    parser.add_argument("--threads", type=int, metavar="N", help="time at most N threads")
    run_benchmark(lambda: main(**vars(parser.parse_args())))
