"""Times whole processes, in turns, so that a machine's drift reaches all of them alike."""

import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from statistics import median

from engines import Command


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    cpu_seconds: float


def run_once(command: Command) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"exit {process.returncode}: {' '.join(map(str, command))}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)


def measure(commands: dict[str, Command], runs: int, prepare: Callable[[], object] = lambda: None) -> dict[str, Cost]:
    """Each command's median cost. `prepare` comes before each run."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            # The untimed run brings the files and the memory back that the last engine displaced.
            prepare()
            run_once(command)
            prepare()
            costs[name].append(run_once(command))
    return {name: Cost(*map(median, zip(*map(astuple, measured), strict=True))) for name, measured in costs.items()}


def compare(
    title: str, commands: dict[str, Command], runs: int, prepare: Callable[[], object] = lambda: None
) -> dict[str, Cost]:
    """Prints each command's cost, and its time as a multiple of the first one's."""
    costs = measure(commands, runs, prepare)
    print(f"\n| {title} | seconds | times the first | peak MB |\n| --- | --: | --: | --: |")
    first = next(iter(costs.values())).seconds
    for name, cost in costs.items():
        print(f"| {name} | {cost.seconds:.2f} | {cost.seconds / first:.2f} | {cost.megabytes:,.0f} |", flush=True)
    return costs
