"""Times sketches beside exact counts, on few videos and on many."""

from engines import Engines
from timing import compare


def benchmark(engines: Engines, workload: str, runs: int) -> None:
    streams = {videos: engines.stream(f"--events 10000000 --videos {videos}") for videos in (100_000, 10_000_000)}
    commands = {
        f"{algorithm}, {videos:,} videos": engines.tidewheel(folder, f"{workload} --algorithm {algorithm}")
        for algorithm in ("sketch", "exact")
        for videos, folder in streams.items()
    }
    compare("hour workload", commands, runs)
