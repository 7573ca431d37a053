"""Runs the service for half an hour with kills, and checks that no view is lost and that what it holds levels off."""

import itertools
import json
import random
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from statistics import median
from typing import Any
from urllib.error import URLError

from engines import Engines
from live import Service, serve_in

# All that is kept for a time is kept for minutes, so that half an hour shows whether it goes again.
FLAGS = (
    "--refresh 2s --out-of-order 2s --idle 2s --lateness 10s --window 2m/10s --window year --reconcile-every 1m "
    "--keep-revisions 1m --keep-boards 2m --log-retention 1m --log-size 200MB"
)
VIDEOS, BATCH, BATCHES_A_SECOND = 20_000, 500, 10
# Each batch has a view in this region. It has fewer videos than a board, so that board accounts for every batch.
PROBE = "ZZ"
MINUTES, PERIODS = 30, 6
# The last periods have no kills, since a restart would hide a leak.
PERIODS_WITH_KILLS = 3
ALLOWED_GROWTH = 1.15
HELD = ["memory, MB", "state, MB", "log, MB", "open files"]


class Traffic(threading.Thread):
    """Posts views, some of them late, and sends each batch again until it is acknowledged."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.service: Service | None = None
        self.views: dict[str, Counter[str]] = {"": Counter(), PROBE: Counter()}
        self.is_over = threading.Event()

    def run(self) -> None:
        rng, ids = random.Random(1), itertools.count()
        while not self.is_over.wait(1 / BATCHES_A_SECOND):
            now = round(time.time() * 1000)
            places = [(f"probe{rng.randrange(50)}", PROBE)]
            places += [(f"v{int(VIDEOS ** rng.random())}", f"R{rng.randrange(10)}") for _ in range(BATCH - 1)]
            delays = rng.choices([0, 30_000], [999, 1], k=BATCH)
            batch = [
                {"eventId": str(next(ids)), "videoId": video, "region": region, "eventTime": now - delay}
                for (video, region), delay in zip(places, delays, strict=True)
            ]
            while not self.is_acknowledged(batch):
                time.sleep(0.1)
            self.views[""].update(video for video, _ in places)
            self.views[PROBE][places[0][0]] += 1

    def is_acknowledged(self, batch: list[dict[str, Any]]) -> bool:
        with suppress(URLError, OSError, HTTPException):
            if self.service:
                return bool(self.service.call("view-events", json.dumps(batch).encode())["accepted"] == len(batch))
        return False


def megabytes(*folders: Path) -> float:
    size = 0
    for file in itertools.chain.from_iterable(folder.rglob("*") for folder in folders):
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return size / 1e6


def held(service: Service, state: Path) -> list[float]:
    """In the order of `HELD`, and then the archives."""
    files = len(list(Path(f"/proc/{service.process.pid}/fd").iterdir()))
    sizes = [megabytes(state / "data", state / "checkpoints"), megabytes(state / "log")]
    return [service.megabytes("VmRSS"), *sizes, files, megabytes(state / "archive", state / "counts")]


def check_counts(service: Service, traffic: Traffic, state: Path) -> None:
    # Only closed panes are repaired.
    time.sleep(20)
    service.call("admin/reconcile", b"")
    time.sleep(5)
    for region, views in traffic.views.items():
        entries = service.call(f"trending?window=year&region={region}")["entries"]
        expected = sorted(views.items(), key=lambda it: (-it[1], it[0]))[:100]
        if [(entry["videoId"], entry["count"]) for entry in entries] != expected:
            raise SystemExit(f"the year's board of {region or 'all regions'} is not what was acknowledged")
    # Imported only now, since a child's peak memory starts at its parent's.
    import duckdb

    totals = {
        "archive": "SELECT videoId, count(DISTINCT eventId) FROM read_parquet($files) GROUP BY videoId",
        "counts": "SELECT videoId, sum(views) FROM read_parquet($files) GROUP BY videoId",
    }
    for folder, query in totals.items():
        if dict(duckdb.execute(query, {"files": f"{state}/{folder}/date=*/*.parquet"}).fetchall()) != traffic.views[""]:
            raise SystemExit(f"not each video has just its acknowledged views in {folder}/")


def benchmark(engines: Engines) -> None:
    traffic, rng, period, began = Traffic(), random.Random(2), MINUTES * 60 / PERIODS, time.monotonic()
    samples: list[list[list[float]]] = [[] for _ in range(PERIODS)]
    traffic.start()
    with tempfile.TemporaryDirectory(dir=engines.home) as state:
        for kills in itertools.count():  # noqa: B007
            with serve_in(Path(state), FLAGS) as traffic.service:
                until = time.monotonic() - began + rng.uniform(0.05, 0.4) * period
                is_last = until > PERIODS_WITH_KILLS * period
                while (now := time.monotonic() - began) < (PERIODS * period if is_last else until):
                    samples[int(now / period)].append(held(traffic.service, Path(state)))
                    time.sleep(rng.uniform(1, 3))
                if is_last:
                    traffic.is_over.set()
                    traffic.join()
                    check_counts(traffic.service, traffic, Path(state))
                    break
    print(f"\nAll {traffic.views[''].total():,} views were counted once, through {kills} kills.")
    print(f"\n| the most until minute | {' | '.join(HELD)} | archives, MB |\n| --- |{' --: |' * (len(HELD) + 1)}")
    peaks = [list(map(max, zip(*rows, strict=True))) for rows in samples]
    for number, peak in enumerate(peaks, 1):
        print(f"| {number * period / 60:.0f} | {' | '.join(f'{it:,.0f}' for it in peak)} |", flush=True)
    # Files are open for moments, as in a reconciliation, so one period's samples can miss a peak that another's catch.
    levels: list[Callable[[list[float]], float]] = [max, max, max, median]
    for column, (name, level) in enumerate(zip(HELD, levels, strict=True)):
        first, last = (level([sample[column] for sample in samples[at]]) for at in (PERIODS_WITH_KILLS, -1))
        if last > first * ALLOWED_GROWTH:
            raise SystemExit(f"it has not levelled off: {name}")
