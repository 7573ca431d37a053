"""Times the live service: ingest over HTTP and from Kafka, the delay of revisions, and reads."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import Request, urlopen

from engines import RELEASE, TIDEWHEEL, Engines

TOKEN = "benchmark"
OUT_OF_ORDER = 1
# At a million views a second, the default two minutes of lateness would be 200 million ids to remember.
QUICK = f"--refresh 1s --out-of-order {OUT_OF_ORDER}s --lateness 2s --idle 2s --log-size 4GB"
GLOBAL = "--window 1h/1m --by none"
IDLE_SECONDS = 120
PARTITIONS = 128
INGEST_HEAD = """
| ingest | acknowledged a second | counted a second | ticks | delay p50 ms | p99 ms | peak MB |
| --- | --: | --: | --: | --: | --: | --: |"""


class Service:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        self.process, self.url = process, process.stdout.readline().split()[-1]
        self.address = self.url.split("/")[2]

    def call(self, path: str, body: bytes | None = None) -> dict[str, Any]:
        with urlopen(Request(self.url + path, body, {"Authorization": f"Bearer {TOKEN}"}), timeout=300) as answer:
            return dict(json.load(answer))

    def metric(self, name: str) -> float:
        with urlopen(Request(self.url + "metrics", headers={"Authorization": f"Bearer {TOKEN}"})) as page:
            return sum(map(float, re.findall(rf"^tidewheel_{name}(?:{{.*}})? (\S+)", page.read().decode(), re.M)))

    def await_metric(self, name: str, least: float) -> None:
        while self.metric(name) < least:
            time.sleep(0.02)

    def check_counted(self, name: str, records: int) -> None:
        if self.metric("records_read_total") != records or self.metric("records_rejected_total"):
            raise SystemExit(f"{name}: not each view was counted in time")

    def megabytes(self, kind: str = "VmHWM") -> float:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split(f"{kind}:")[1].split()[0]) * 1024 / 1e6

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def watch(self, delays: dict[str, float]) -> None:
        """Notes how long after each tick was due its first revision came."""
        with suppress(Exception), urlopen(self.url + "trending/stream?k=1") as stream:
            for line in stream:
                if line.startswith(b"data: "):
                    tick = json.loads(line[6:])["asOf"]
                    delays.setdefault(tick, time.time() - datetime.fromisoformat(tick).timestamp() - OUT_OF_ORDER)


@contextmanager
def serve_in(state: Path, flags: str) -> Iterator[Service]:
    """It ends with SIGKILL."""
    command = [str(TIDEWHEEL), "serve", "--listen=127.0.0.1:0", f"--token={TOKEN}", f"--state={state}"]
    with subprocess.Popen([*command, "--log-level=warn", *flags.split()], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Service(process)
        finally:
            process.kill()


@contextmanager
def serve(engines: Engines, flags: str) -> Iterator[Service]:
    with tempfile.TemporaryDirectory(dir=engines.home) as state, serve_in(Path(state), flags) as service:
        yield service


@contextmanager
def broker(*file: Path) -> Iterator[str]:
    command = [f"{RELEASE}/tidewheel-load", "broker", str(PARTITIONS), *map(str, file)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        yield f"--kafka {process.stdout.readline().strip()} --topic views"


def posted_file(engines: Engines, flags: str = "") -> Path:
    return next(engines.stream(f"--events 2500000 --videos 1000000 --late 0 --partitions 1{flags}").glob("*.jsonl"))


def post(service: Service, file: Path, load: str) -> dict[str, Any]:
    command = [f"{RELEASE}/tidewheel-load", "post", service.address, TOKEN, str(file), *load.split()]
    return dict(json.loads(subprocess.check_output(command)))


def ingest(engines: Engines, name: str, flags: str, file: Path, load: str) -> float:
    """Views a second, from the first post until the last view has been counted."""
    with serve(engines, f"{QUICK} {flags}") as service:
        service.await_metric("checkpoint_number", 2)
        delays: dict[str, float] = {}
        threading.Thread(target=service.watch, args=[delays], daemon=True).start()
        posted = post(service, file, load)
        ended, ticks = time.perf_counter(), sorted(1000 * delay for delay in delays.values())
        service.await_metric("records_read_total", posted["accepted"])
        seconds = posted["seconds"] + time.perf_counter() - ended
        service.check_counted(name, posted["accepted"])
        rates = f"{posted['accepted'] / posted['seconds']:,.0f} | {posted['accepted'] / seconds:,.0f}"
        waits = f"{len(ticks)} | {median(ticks):,.0f} | {ticks[len(ticks) * 99 // 100]:,.0f}"
        print(f"| {name} | {rates} | {waits} | {service.megabytes():,.0f} |", flush=True)
        return float(posted["accepted"] / seconds)


def backlog(engines: Engines, name: str, flags: str, file: Path) -> None:
    # A line at a time, since a child's peak memory starts at its parent's.
    with file.open("rb") as lines:
        records = sum(1 for _ in lines)
    with broker(file) as kafka:
        began = time.perf_counter()
        with serve(engines, f"{kafka} {flags}") as service:
            service.await_metric("records_read_total", records)
            seconds = time.perf_counter() - began
            service.check_counted(name, records)
            print(f"| {name} | {records / seconds:,.0f} |", flush=True)


def read(service: Service, name: str, path: str, connections: int) -> None:
    command = ["wrk", "-t1", f"-c{connections}", "-d20s", "--latency", service.url + path]
    report = subprocess.check_output(command, text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise SystemExit(report)
    rate, half, most = (re.findall(rf"{label}\s+(\S+)", report)[-1] for label in ("Requests/sec:", " 50%", " 99%"))
    print(f"| /{path}, {name} | {connections} | {float(rate):,.0f} | {half} | {most} |", flush=True)


def reads(engines: Engines, file: Path) -> None:
    print("\n| reads | connections | a second | p50 | p99 |\n| --- | --: | --: | --: | --: |")
    with serve(engines, "--demo") as service:
        service.await_metric("records_read_total", 5000)
        for path in ("trending", "api/v1/videos/top"):
            read(service, "in the demo", path, 64)
    with serve(engines, QUICK) as service, ThreadPoolExecutor() as pool:
        service.await_metric("checkpoint_number", 2)
        posting = pool.submit(post, service, file, "--seconds 30 --rate 500000")
        time.sleep(9)
        read(service, "under load", "trending", 4)
        posted, counted = posting.result(), service.metric("records_read_total")
        print(f"\nThe load was {counted / posted['seconds']:,.0f} views counted a second.")


def idle(engines: Engines, name: str, flags: str, file: Path) -> None:
    with serve(engines, flags) as service:
        service.await_metric("checkpoint_number", 2)
        service.await_metric("records_read_total", post(service, file, "--seconds 1 --rate 100000")["accepted"])
        before = service.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        print(f"| {name} | {(service.cpu_seconds() - before) / IDLE_SECONDS:.1%} |", flush=True)


def benchmark(engines: Engines) -> None:
    if not shutil.which("wrk"):
        raise SystemExit("the benchmark of the live service needs wrk")
    file = posted_file(engines)
    print(INGEST_HEAD)
    ingest(engines, "log, flat out", "", file, "--seconds 30")
    ingest(engines, "log, JSON arrays, flat out", "", file, "--seconds 30 --arrays")
    ingest(engines, "log, 500,000 a second", "", file, "--seconds 40 --rate 500000")
    ingest(engines, "log, 10,000 a second", "", file, "--seconds 60 --rate 10000 --batch 20")
    ingest(engines, "log, global board, flat out", GLOBAL, file, "--seconds 30")
    ingest(engines, "log, global board, 100,000 a second", GLOBAL, file, "--seconds 60 --rate 100000 --batch 200")
    with broker() as kafka:
        ingest(engines, "Kafka, flat out", kafka, file, "--seconds 30")
    print("\n| a backlog in Kafka | counted a second |\n| --- | --: |")
    backlog(engines, "of one minute", "", posted_file(engines, " --minutes 1"))
    backlog(engines, "of two hours", "", file)
    backlog(engines, "of two hours, global board", GLOBAL, file)
    reads(engines, file)
    print("\n| idle | share of a core |\n| --- | --: |")
    idle(engines, "log", "", file)
    with broker() as kafka:
        idle(engines, "Kafka", kafka, file)
