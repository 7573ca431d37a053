"""Checks that the peers and tidewheel give the same boards, where their rules coincide."""

import json
import subprocess
from collections import defaultdict
from datetime import datetime
from pathlib import Path

from engines import Command, Engines

# The peers leave region and category out of the reload cap.
PEERS_RULES = "--window 1h/1m --by none --emit last --field region= --field category="
BATCH_WINDOW_END = 1_780_279_200_000

Board = list[tuple[str, int]]


def output_of(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def tidewheel_boards(engines: Engines, folder: Path, flags: str) -> dict[int, Board]:
    output_of(engines.tidewheel(folder, flags))
    revisions = map(json.loads, engines.output.read_text().splitlines())
    return {
        int(datetime.fromisoformat(revision["windowEnd"]).timestamp()) * 1000: [
            (entry["videoId"], entry["count"]) for entry in revision["entries"]
        ]
        for revision in revisions
    }


def check_batch_queries(engines: Engines, folder: Path, queries: list[Command]) -> None:
    """A batch query counts late records, so it must equal a reconciled board."""
    expected = tidewheel_boards(engines, folder, PEERS_RULES)[BATCH_WINDOW_END]
    for query in queries:
        rows = (line.split(",") for line in output_of(query).splitlines())
        if [(video, int(views)) for video, views in rows] != expected:
            raise SystemExit(f"tidewheel disagrees with {' '.join(map(str, query))}")


def check_flink(engines: Engines, folder: Path) -> None:
    """Which records Flink finds late depends on timing, so `folder` must have none."""
    expected = tidewheel_boards(engines, folder, f"{PEERS_RULES} --no-reconcile")
    output_of(engines.flink(folder))
    boards: dict[int, Board] = defaultdict(list)
    for end, _, video, views in (line.split(",") for line in engines.output.read_text().splitlines()):
        boards[int(end)].append((video, int(views)))
    if not expected or boards != expected:
        raise SystemExit(f"Flink and tidewheel disagree on {folder}")
