"""Times the hour workload from each format, and into each, after checking that the boards are the same."""

import filecmp
import subprocess
import sys
from functools import partial
from pathlib import Path

from engines import BENCH, Command, Engines, prepared
from timing import compare, run_once

FORMATS = ["CSV", "TSV", "Parquet", "JSON array", "JSON Lines, gzip", "JSON Lines, zstd", "Avro", "Protobuf"]


def convert(name: str, source: Path, folder: Path) -> None:
    # In processes of their own, since a child's peak memory starts at its parent's.
    script = BENCH / "peers/convert.py"
    commands: list[Command] = [
        [sys.executable, script, name, part, folder / part.stem] for part in sorted(source.glob("*.jsonl"))
    ]
    if any([process.wait() for process in [subprocess.Popen(command) for command in commands]]):
        raise SystemExit(f"cannot write {name}")


def benchmark(engines: Engines, source: Path, workload: str, runs: int) -> None:
    commands = {"JSON Lines": engines.tidewheel(source, workload)}
    run_once(commands["JSON Lines"])
    expected = engines.output.rename(engines.home / "expected")
    for name in FORMATS:
        folder = engines.home / "streams" / f"{source.name} as {name}"
        prepared(folder, partial(convert, name, source))
        flags: Command = ["--protobuf", folder / ".descriptors"] if name == "Protobuf" else []
        commands[name] = engines.replay([folder], workload) + flags
        run_once(commands[name])
        if not filecmp.cmp(expected, engines.output, shallow=False):
            raise SystemExit(f"{name} gives other boards")
    expected.unlink()
    compare("hour workload, from", commands, runs)
    scoped = workload.replace(" --by none", "")
    outputs = {
        name: engines.tidewheel(source, f"{scoped} --output-format {name}") for name in ("jsonl", "csv", "parquet")
    }
    compare("without `--by none`, into", outputs, runs)
