"""Times the hour workload on inputs of different sizes."""

import shutil
from pathlib import Path

from engines import Engines
from timing import compare, measure


def benchmark(engines: Engines, hour: Path, workload: str, runs: int) -> None:
    small = engines.stream("--events 1000 --videos 1000")
    commands = {"hour": engines.tidewheel(small, workload), "default": engines.tidewheel(small, "")}
    print("\n| a thousand records | milliseconds | peak MB |\n| --- | --: | --: |")
    for name, cost in measure(commands, 5 * runs).items():
        print(f"| {name} | {1000 * cost.seconds:.0f} | {cost.megabytes:,.0f} |", flush=True)

    long = engines.stream("--events 20000000 --videos 1000000 --minutes 2880")
    tenths = {
        "records": (engines.stream("--events 1000000 --videos 1000000"), hour),
        "videos": (engines.stream("--events 10000000 --videos 100000"), hour),
        "span": (engines.stream("--events 2000000 --videos 1000000 --minutes 288"), long),
    }
    print("\n| ten times the | seconds | seconds then | times as long | peak MB | peak MB then |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name, folders in tenths.items():
        less, more = measure({str(it): engines.tidewheel(it, workload) for it in folders}, runs).values()
        times = f"{less.seconds:.2f} | {more.seconds:.2f} | {more.seconds / less.seconds:.1f}"
        print(f"| {name} | {times} | {less.megabytes:,.0f} | {more.megabytes:,.0f} |", flush=True)

    windows = {series: engines.tidewheel(long, workload.replace("1h/1m", series)) for series in ("1h/1m", "24h/1m")}
    compare("window, on 48 hours", windows, runs)
    shutil.rmtree(long)
