"""Compare one model's epoch time in gmv, in another commit's gmv, and in plain PyG."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

from experiments.benchmarks.checkouts import Worker
from experiments.benchmarks.epoch import EpochBenchmark
from experiments.benchmarks.lower_bound import LowerBound, compute_lower_bound
from experiments.benchmarks.plain import PLAIN
from experiments.benchmarks.plain.training import build_plain_model, create_graphs, train_epochs
from gmv.threads.thread import Thread

PLAIN_NAME, DENSE_NAME = "plain", "plain, dense"

type Timer = Callable[[], list[float]]  # trains, and returns the seconds of each epoch


class Budget(NamedTuple):
    thread_count: int | None  # a multiple of the batch size, or None for all
    rounds: int
    epoch_count: int = 1  # of gmv per round; a single short epoch is too noisy


BUDGETS = {
    "gmvcn": Budget(None, rounds=5, epoch_count=5),
    "rpf_gcn": Budget(None, rounds=3),
    "bigcn": Budget(None, rounds=3, epoch_count=5),
    "ebgcn": Budget(256, rounds=3),
    "gacl": Budget(None, rounds=3, epoch_count=3),
    "ragcl": Budget(512, rounds=3, epoch_count=2),
    "td_rvnn": Budget(None, rounds=3, epoch_count=3),
    "branch_lstm": Budget(512, rounds=3),
    "gcn_rnn": Budget(256, rounds=3),
    "clahi_gat": Budget(256, rounds=3),
    "plan_small": Budget(512, rounds=3),
    "hier_transformer_small": Budget(96, rounds=3),
    "gmv_bert": Budget(24, rounds=3),
    "plan": Budget(128, rounds=3),
    "hier_transformer": Budget(12, rounds=2),
}
# The published sizes take minutes and gigabytes on a CPU, so they are timed only if named.
DEFAULT_MODELS = [model for model in BUDGETS if f"{model}_small" not in BUDGETS]


@dataclass(frozen=True)
class Result:
    """Measurements of a whole epoch. Those of a subset are extrapolated by post count."""

    model: str
    thread_count: int | None  # of the subset, or None for all
    seconds: dict[str, float]  # by implementation
    lower_bound: LowerBound


def compare_implementations(
    model: str, workers: Sequence[Worker], thread_limit: int | None = None
) -> Result:
    benchmark = EpochBenchmark(model)
    threads = benchmark.threads = select_threads(model, benchmark, thread_limit)
    epoch_count = BUDGETS[model].epoch_count
    timers: dict[str, Timer] = {
        worker.name: partial(worker.time_epochs, model, threads, epoch_count) for worker in workers
    }
    if model == "gmvcn":
        timers[DENSE_NAME] = _create_plain_timer(model, benchmark, dense=True)
    seconds = time_interleaved(model, benchmark, timers)
    scale, bound = _compute_scale(benchmark), compute_lower_bound(benchmark)
    return Result(
        model=model,
        thread_count=len(threads) if len(threads) < len(benchmark.data.fold.train) else None,
        seconds=seconds,
        lower_bound=LowerBound(scale * bound.flops, scale * bound.adam_seconds),
    )


def select_threads(model: str, benchmark: EpochBenchmark, limit: int | None = None) -> list[Thread]:
    """Return as many training threads as the model's budget and `limit` allow."""
    threads = benchmark.data.fold.train
    limits = BUDGETS[model].thread_count, limit, len(threads)
    return sample_by_size(threads, min(filter(None, limits)))


def time_interleaved(
    model: str, benchmark: EpochBenchmark, timers: Mapping[str, Timer]
) -> dict[str, float]:
    """Return the median seconds of a whole epoch, for each timer and for the plain version.

    The timers run round-robin, so that a change in the machine's load affects all equally.
    """
    timers = {**timers, PLAIN_NAME: _create_plain_timer(model, benchmark, dense=False)}
    for timer in timers.values():
        timer()  # warm-up
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(BUDGETS[model].rounds):
        for name, timer in timers.items():
            seconds[name] += timer()
    return {name: _compute_scale(benchmark) * median(values) for name, values in seconds.items()}


def sample_by_size(threads: Sequence[Thread], count: int) -> list[Thread]:
    """Return a seeded sample of `count` threads, stratified by post count."""
    rng = np.random.default_rng(0)
    strata = np.array_split(np.argsort([len(thread) for thread in threads], kind="stable"), count)
    return [threads[index] for index in sorted(int(rng.choice(stratum)) for stratum in strata)]


def _compute_scale(benchmark: EpochBenchmark) -> float:
    """Return the post count of the whole training set divided by that of the subset."""
    return sum(map(len, benchmark.data.fold.train)) / sum(map(len, benchmark.threads))


def _create_plain_timer(model: str, benchmark: EpochBenchmark, dense: bool) -> Timer:
    arguments = benchmark.config["model"] | benchmark.get_network_arguments()
    plain, data = build_plain_model(PLAIN[model], arguments), benchmark.data
    graphs = create_graphs(benchmark.threads, data.features, data.classes, dense)
    epochs = train_epochs(plain, [*map(plain.prepare, graphs)], benchmark.recipe, benchmark.device)
    return lambda: [next(epochs)]
