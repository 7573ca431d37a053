"""Times the hour workload beside DuckDB on streams of other shapes, after checking that their boards agree."""

import json
import random
import shutil
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import agreement
from engines import Engines, prepared
from timing import measure

EPOCH = datetime.fromtimestamp(0, UTC)
# The flags of `tidewheel generate` that differ from the hour stream's.
GENERATED = {
    "near-uniform over 5M videos": "--videos 5000000 --skew 0.1 --viral 0",
    "60% on one video": "--videos 1000000 --viral 0.6",
    "one file": "--videos 1000000 --partitions 1",
    "48 files": "--videos 1000000 --partitions 48",
    "5% corrections": "--videos 1000000 --corrections 0.05",
}
REWRITTEN = ["RFC 3339 times", "keys in varying order", "escaped text"]
QUERIES = {"5% corrections": "corrected", "RFC 3339 times": "rfc3339"}


def rewrite(shape: str, folder: Path, source: Path) -> None:
    rng = random.Random(source.name)
    with source.open() as lines, (folder / source.name).open("w") as rewritten:
        for record in map(json.loads, lines):
            if shape == "RFC 3339 times":
                time = EPOCH + timedelta(milliseconds=record["eventTime"])
                record["eventTime"] = time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
            elif shape == "escaped text":
                record["category"] += " é"
            members = list(record.items())
            if shape == "keys in varying order":
                rng.shuffle(members)
            rewritten.write(json.dumps(dict(members), separators=(",", ":")) + "\n")


def stream(engines: Engines, shape: str, hour: Path) -> Path:
    if shape in GENERATED:
        return engines.stream(f"--events 10000000 {GENERATED[shape]} --seed 2")

    def fill(folder: Path) -> None:
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(rewrite, shape, folder), hour.glob("*.jsonl")))

    return prepared(engines.home / "streams" / f"{hour.name} with {shape}", fill)


def benchmark(engines: Engines, hour: Path, workload: str, runs: int) -> None:
    print("\n| shape | tidewheel, seconds | DuckDB, seconds | times as fast | peak MB | DuckDB's |")
    print("| --- | --: | --: | --: | --: | --: |")
    for shape in [*GENERATED, *REWRITTEN]:
        folder = stream(engines, shape, hour)
        batch = engines.batch("duckdb", folder, QUERIES.get(shape, "plain"))
        agreement.check_batch_queries(engines, folder, [batch])
        ours, theirs = measure({"tidewheel": engines.tidewheel(folder, workload), "DuckDB": batch}, runs).values()
        times = f"{ours.seconds:.2f} | {theirs.seconds:.2f} | {theirs.seconds / ours.seconds:.2f}"
        print(f"| {shape} | {times} | {ours.megabytes:,.0f} | {theirs.megabytes:,.0f} |", flush=True)
        # Each has 2 GB.
        shutil.rmtree(folder)
