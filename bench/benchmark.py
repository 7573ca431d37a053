"""Times tidewheel beside Flink, DuckDB and ClickHouse, after checking that their boards agree."""

import argparse
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import agreement
import archive
import chart
import formats
import live
import recovery
import scaling
import shapes
import sketch
import soak
import stores
from engines import BENCH, Engines
from timing import compare

HOUR_STREAM = "--events 10000000 --videos 1000000"
HOUR = "--window 1h/1m --by none --no-reconcile"
CORES = 2
WORKLOADS = {
    "hour": HOUR,
    "hour, one worker": f"{HOUR} --workers 1",
    "hour, with reconciliation": HOUR.replace(" --no-reconcile", ""),
    "hour, K = 10,000, last revisions": f"{HOUR} --top 10000 --emit last",
    "full": "--no-reconcile --emit last",
    "default": "",
}


def against_peers(engines: Engines, folder: Path, runs: int, *, draws_chart: bool) -> None:
    batches = {f"{name}, one board": engines.batch(name.lower(), folder) for name in ("DuckDB", "ClickHouse")}
    agreement.check_batch_queries(engines, folder, list(batches.values()))
    agreement.check_flink(engines, engines.stream("--events 1000000 --videos 1000000 --late 0"))
    commands = {"tidewheel": engines.tidewheel(folder, HOUR), **batches, "Flink, final boards": engines.flink(folder)}
    costs = compare("hour workload", commands, runs)
    if draws_chart:
        title = "The top 100 of a sliding hour, from 10 million views on two cores"
        chart.draw(BENCH.parent / "docs/speed.svg", title, costs)


def other_workloads(engines: Engines, folder: Path, runs: int) -> None:
    commands = {name: engines.tidewheel(folder, flags) for name, flags in WORKLOADS.items()}
    recovery.check_same_output(engines, {name: commands[name] for name in ("hour", "hour, one worker")})
    compare("tidewheel", commands | {"Flink, on the hour workload": engines.flink(folder)}, runs)


def queries(engines: Engines, runs: int) -> None:
    # Imported only now: it loads DuckDB, and a child's peak memory starts at its parent's.
    import nexmark

    nexmark.benchmark(engines, runs)


def main() -> None:
    def hour() -> Path:
        return args.data or engines.stream(HOUR_STREAM)

    large = {name: WORKLOADS[name] for name in ("hour, with reconciliation", "full", "default")}
    parts: dict[str, Callable[[], object]] = {
        "peers": lambda: against_peers(engines, hour(), args.runs, draws_chart=not args.data),
        "workloads": lambda: other_workloads(engines, hour(), args.runs),
        "shapes": lambda: shapes.benchmark(engines, hour(), HOUR, args.runs),
        "formats": lambda: formats.benchmark(engines, hour(), HOUR, args.runs),
        "scaling": lambda: scaling.benchmark(engines, hour(), HOUR, args.runs),
        "recovery": lambda: recovery.checkpoints_and_clusters(engines, hour(), HOUR, args.runs),
        "memory": lambda: recovery.beyond_memory(engines, hour(), large),
        "live": lambda: live.benchmark(engines),
        "stores": lambda: stores.benchmark(engines, hour(), HOUR, args.runs),
        "archive": lambda: archive.benchmark(engines, hour(), HOUR, args.runs),
        "sketch": lambda: sketch.benchmark(engines, HOUR, args.runs),
        "wire": lambda: subprocess.run(["cargo", "bench", "-q", "-p", "tidewheel-wire-bench"], check=True),
        "nexmark": lambda: queries(engines, args.runs),
        "soak": lambda: soak.benchmark(engines),
    }
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--home", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--only", choices=parts, action="append", help="a part of docs/performance.md; repeatable")
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each command (default 3)")
    parser.add_argument(
        "--data", type=Path, help="a folder of JSON Lines to use as the hour stream, dated in the same two hours"
    )
    args: argparse.Namespace = parser.parse_args()

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    engines: Engines = Engines(args.home)
    for name, part in parts.items():
        if name in (args.only or parts):
            part()
    engines.output.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
