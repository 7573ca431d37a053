"""Times what the archive and reconciliation cost."""

import shutil
import time
from pathlib import Path
from statistics import median
from typing import Any
from urllib.error import URLError
from urllib.request import urlopen

import live
from engines import Engines
from timing import compare


def is_ready(service: live.Service) -> bool:
    try:
        with urlopen(service.url + "readyz"):
            return True
    except URLError:
        return False


def recount(service: live.Service) -> dict[str, Any]:
    report = service.call("admin/reconcile?from=0", b"")
    if report["drift"]["counts"] or report["revisions"] or not report["records"]:
        raise SystemExit(f"a recount differs from the backfill: {report}")
    return report


def benchmark(engines: Engines, folder: Path, workload: str, runs: int) -> None:
    file, rates = live.posted_file(engines), {}
    print(live.INGEST_HEAD)
    for boards, flags in (("global board", live.GLOBAL), ("default boards", "")):
        choices = {f"{boards}, no archive": f"{flags} --no-archive", f"{boards}, archive": flags}
        turns = [
            [live.ingest(engines, name, it, file, "--seconds 15") for name, it in choices.items()] for _ in range(runs)
        ]
        rates[boards] = [median(rate) for rate in zip(*turns, strict=True)]
    for boards, (without, with_archive) in rates.items():
        print(f"\nThe archive costs {1 - with_archive / without:.0%} of ingest with the {boards}.")

    kept, files = engines.home / "archive", " ".join(map(str, sorted(folder.glob("*.jsonl"))))
    shutil.rmtree(kept, ignore_errors=True)
    counting = workload.replace(" --no-reconcile", "")
    with live.serve(engines, f"{counting} --reconcile-horizon 3650d --archive {kept} --backfill {files}") as service:
        while not is_ready(service):
            time.sleep(0.05)
        recount(service)
        seconds = median(recount(service)["seconds"] for _ in range(runs))
    print(
        f"\nThe archive of the hour stream has {sum(it.stat().st_size for it in kept.rglob('*.parquet')) / 1e6:.0f} MB."
    )
    print(f"A live recount of all of it takes {seconds:.2f} s.")
    commands = {
        "JSON, with reconciliation": engines.tidewheel(folder, counting),
        "archive, with reconciliation": engines.replay([kept], counting),
        "JSON, without": engines.tidewheel(folder, workload),
        "archive, without": engines.replay([kept], workload),
    }
    compare("replay of the hour stream", commands, runs)
    shutil.rmtree(kept)
