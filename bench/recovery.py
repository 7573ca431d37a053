"""What checkpoints, clusters and a tight budget of memory cost."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from statistics import median

from engines import TIDEWHEEL, Command, Engines
from timing import compare, measure, run_once


def digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def check_same_output(engines: Engines, commands: dict[str, Command]) -> None:
    digests = set()
    for command in commands.values():
        shutil.rmtree(engines.state, ignore_errors=True)
        run_once(command)
        digests.add(digest(engines.output))
    if len(digests) != 1:
        raise SystemExit(f"the outputs differ: {', '.join(commands)}")


def run_until(command: Command, step: str) -> bool:
    """Runs until a step of a commit kills it, and says whether that came before its end."""
    ran = subprocess.run(command, env={**os.environ, "TIDEWHEEL_CRASH_AT": step}, capture_output=True, check=False)
    if ran.returncode not in (0, -signal.SIGKILL):
        raise SystemExit(ran.stderr.decode())
    return ran.returncode != 0


def newest(state: Path) -> tuple[int, int]:
    """How many records the newest checkpoint has read, and how many bytes it holds."""
    parts = json.loads(subprocess.check_output([TIDEWHEEL, "state", "inspect", state, "--json"]))["parts"]
    read = sum(mark["counts"]["read"] for mark in parts["read: source"]["marks"])
    return read, sum(piece["length"] for part in parts.values() for piece in part["state"] + part["rows"])


def checkpoints_and_clusters(engines: Engines, folder: Path, hour: str, runs: int) -> None:
    state = engines.state

    def clear() -> None:
        shutil.rmtree(state, ignore_errors=True)

    def every(interval: str) -> Command:
        return [*engines.tidewheel(folder, f"{hour} --checkpoint-every {interval}"), "--state", state]

    commands = {
        "one process of two workers": engines.tidewheel(folder, f"{hour} --workers 2"),
        "a checkpoint every second": every("1s"),
        "a checkpoint every 100 ms": every("100ms"),
        "two processes of one worker": engines.tidewheel(folder, f"{hour} --processes 2 --workers 1"),
    }
    check_same_output(engines, commands)
    expected = digest(engines.output)
    compare("hour workload", commands, runs, clear)

    clear()
    run_once(every("1s"))
    total, _ = newest(state)
    # The state is at its largest once a whole hour has been read.
    for commits in range(3, 100):
        clear()
        if not run_until(every("100ms"), f"committed:{commits}"):
            raise SystemExit("no checkpoint was taken in the second hour")
        read, size = newest(state)
        if read > total * 0.6:
            break
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        run_until(every("0s"), "saved:1")
        seconds.append(time.perf_counter() - started)
    run_once(every("1s"))
    if digest(engines.output) != expected:
        raise SystemExit("the resumed run's output differs")
    clear()
    print(f"\nRecovery from {size / 1e6:.0f} MB at {read:,} records, and a whole new save: {median(seconds):.2f} s")


def beyond_memory(engines: Engines, folder: Path, workloads: dict[str, str]) -> None:
    """Each is timed once, since these runs are long."""
    print("\n| workload | peak MB | --memory | peak MB then | seconds | seconds then | times as long |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    for name, flags in workloads.items():
        free = engines.tidewheel(folder, flags)
        budget = int(run_once(free).megabytes / 4)
        commands = {"free": free, "bound": engines.tidewheel(folder, f"{flags} --memory {budget}MB")}
        check_same_output(engines, commands)
        before, after = measure(commands, 1).values()
        print(
            f"| {name} | {before.megabytes:,.0f} | {budget:,} | {after.megabytes:,.0f} | {before.seconds:.2f} "
            f"| {after.seconds:.2f} | {after.seconds / before.seconds:.2f} |",
            flush=True,
        )
