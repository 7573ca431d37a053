"""Times what publishing to Redis, PostgreSQL and ClickHouse costs."""

import itertools
import subprocess
from pathlib import Path
from statistics import median

from engines import BENCH, Engines
from timing import run_once


def benchmark(engines: Engines, folder: Path, workload: str, runs: int) -> None:
    print("\n| hour workload | own CPU seconds | times the first | seconds |\n| --- | --: | --: | --: |")
    with subprocess.Popen(
        [BENCH.parent / "test", "stores"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as servers:
        assert servers.stdout
        flags, names = servers.stdout.readline().split(), itertools.count()
        choices = {"no store": "", "Redis and PostgreSQL": " ".join(flags[:2]), "all three": " ".join(flags)}
        run_once(engines.tidewheel(folder, workload))
        # Each run has a name of its own, and so empty tables.
        turns = [
            [run_once(engines.tidewheel(folder, f"{workload} {it} --name n{next(names)}")) for it in choices.values()]
            for _ in range(runs)
        ]
    cpu = [median(cost.cpu_seconds for cost in costs) for costs in zip(*turns, strict=True)]
    for name, seconds, costs in zip(choices, cpu, zip(*turns, strict=True), strict=True):
        print(
            f"| {name} | {seconds:.2f} | {seconds / cpu[0]:.2f} | {median(cost.seconds for cost in costs):.2f} |",
            flush=True,
        )
