"""Checks the Nexmark queries against SQL in DuckDB, and times them beside Flink.

As a program it only checks, on a small stream. usage: nexmark.py BINARY
"""

import shutil
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import duckdb

from agreement import output_of
from engines import BENCH, RELEASE, Command, Engines, prepared
from timing import measure

BINARY = RELEASE / "tidewheel-nexmark"
QUERIES = ["q3", "q5", "q7", "q8", "q11", "q18", "q19"]
PERSON = "STRUCT(id TEXT, name TEXT, city TEXT, state TEXT, date_time BIGINT)"
AUCTION = "STRUCT(id TEXT, seller TEXT, category INT, date_time BIGINT)"
BID = "STRUCT(auction TEXT, bidder TEXT, price BIGINT, channel TEXT, url TEXT, extra TEXT, date_time BIGINT)"

# What a query's output adds up to, with one column for each field.
NET = {
    "q18": f"""SELECT unnest(arg_max(value, line)) FROM (
               SELECT *, row_number() OVER () AS line
               FROM read_ndjson($files, columns = {{key: 'TEXT[]', value: '{BID}'}})) GROUP BY key""",
    "q19": f"""SELECT unnest(value) FROM (
               SELECT value, unnest(range(abs(sum(diff))::BIGINT))
               FROM read_ndjson($files, columns = {{diff: 'INT', value: '{BID}'}}) GROUP BY value)""",
}
AS_TEXT = "SELECT list_value(*COLUMNS(*)) FROM (SELECT COLUMNS(*)::TEXT FROM ({}))".format
APPENDS = "SELECT json::TEXT[] FROM read_ndjson_objects($files)"


def generate(binary: Path, folder: Path, events: int, rate: int) -> None:
    for partition in ("0", "1"):
        flags = ["--events", str(events), "--rate", str(rate), "--partition", partition]
        output_of([binary, "--run", "generate", *flags, "--output", folder / f"part-{partition}.jsonl"])


def tidewheel(binary: Path, query: str, events: Path, results: Path) -> Command:
    return [binary, "--run", query, *sorted(events.glob("*.jsonl")), "--output", results / "tidewheel.jsonl"]


class Oracle:
    """DuckDB, with the events loaded."""

    def __init__(self, events: Path) -> None:
        self.database = duckdb.connect()
        columns = f"{{Person: '{PERSON}', Auction: '{AUCTION}', Bid: '{BID}'}}"
        for kind in ("person", "auction", "bid"):
            rows = f"SELECT unnest({kind}) FROM read_ndjson($files, columns = {columns}) WHERE {kind} IS NOT NULL"
            self.database.execute(f"CREATE TABLE {kind} AS {rows}", {"files": f"{events}/*.jsonl"})
        self.database.execute((BENCH / "nexmark/queries.sql").read_text())

    def check(self, query: str, command: Command, results: Path) -> int:
        """Runs a command that writes into `results`, and returns the number of rows that agree."""
        shutil.rmtree(results, ignore_errors=True)
        results.mkdir()
        output_of(command)
        # Rows are compared by count and by the sum of their hashes, which holds none of them in memory.
        digest = "SELECT count(*), sum(hash(fields)) FROM ({}) AS result(fields)".format
        expected = self.database.execute(digest(AS_TEXT(f"FROM {query}"))).fetchall()[0]
        written = AS_TEXT(NET[query]) if query in NET else APPENDS
        actual = self.database.execute(digest(written), {"files": f"{results}/*"}).fetchall()[0]
        if actual != expected or not expected[0]:
            raise SystemExit(f"{query} by {command[0]} gave {actual[0]} rows that differ from SQL's {expected[0]}")
        return int(expected[0])


def benchmark(engines: Engines, runs: int) -> None:
    events = prepared(engines.home / "streams/nexmark", lambda folder: generate(BINARY, folder, 10_000_000, 10_000))
    results = engines.home / "results"
    commands = {
        query: {
            "tidewheel": tidewheel(BINARY, query, events, results),
            "Flink": engines.java("FlinkNexmark", query, events, results),
        }
        for query in QUERIES
    }
    oracle = Oracle(events)
    rows = {query: oracle.check(query, command, results) for query in QUERIES for command in commands[query].values()}
    oracle.database.close()

    print("\n| query | rows, as in SQL | tidewheel, seconds | Flink, seconds | times as fast |")
    print("| --- | --: | --: | --: | --: |")
    ratios = []
    for query in QUERIES:
        ours, theirs = measure(commands[query], runs).values()
        ratios.append(theirs.seconds / ours.seconds)
        figures = f"{ours.seconds:.2f} | {theirs.seconds:.2f} | {ratios[-1]:.1f}"
        print(f"| {query} | {rows[query]:,} | {figures} |", flush=True)
    print(f"| geometric mean | | | | {geometric_mean(ratios):.1f} |")
    shutil.rmtree(results)


def check_small(binary: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        events, results = Path(scratch), Path(scratch, "results")
        generate(binary, events, 200_000, 1_000)
        oracle = Oracle(events)
        for query in QUERIES:
            for workers in ("1", "3"):
                rows = oracle.check(query, [*tidewheel(binary, query, events, results), "--workers", workers], results)
            print(f"Nexmark {query}: {rows} rows agree with DuckDB")


if __name__ == "__main__":
    check_small(Path(sys.argv[1]))
