"""The command that runs each engine on a folder of views."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
RELEASE = BENCH.parent / "target/release"
TIDEWHEEL = RELEASE / "tidewheel"
JVM = [
    *("-Xms10g", "-Xmx10g", "-Xmn6g", "-XX:+UseParallelGC", "-XX:+UseTransparentHugePages"),
    *("--add-opens=java.base/java.util=ALL-UNNAMED", "--add-opens=java.base/java.lang=ALL-UNNAMED"),
]

Command = list[str | Path]


def prepared(folder: Path, fill: Callable[[Path], object]) -> Path:
    """The folder, filled unless that has been done to the end before."""
    if not (folder / ".complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        fill(folder)
        (folder / ".complete").touch()
    return folder


@dataclass(frozen=True)
class Engines:
    """`home` holds the peers and the generated streams."""

    home: Path

    @property
    def output(self) -> Path:
        """Where tidewheel and Flink write their boards."""
        return self.home / "boards"

    @property
    def state(self) -> Path:
        """Where tidewheel keeps its checkpoints."""
        return self.home / "state"

    def stream(self, flags: str) -> Path:
        """The folder that `tidewheel generate` fills under these flags, made on first use."""
        folder = self.home / "streams" / flags.replace("--", "").replace(" ", "-")
        return prepared(folder, lambda _: subprocess.run([TIDEWHEEL, "generate", folder, *flags.split()], check=True))

    def replay(self, inputs: list[Path], flags: str) -> Command:
        return [TIDEWHEEL, "replay", *inputs, *flags.split(), "--output", self.output]

    def tidewheel(self, folder: Path, flags: str) -> Command:
        return self.replay(sorted(folder.glob("*.jsonl")), flags)

    def java(self, job: str, *arguments: str | Path) -> Command:
        return ["java", *JVM, "-cp", f"{self.home}/flink/*:{self.home}/classes", job, *arguments]

    def flink(self, folder: Path) -> Command:
        return self.java("FlinkTuned", folder, self.output)

    def batch(self, engine: str, folder: Path, source: str = "plain") -> Command:
        return [sys.executable, BENCH / "peers/batch.py", engine, folder, source]
