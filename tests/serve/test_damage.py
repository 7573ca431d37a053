"""Flipped bits, full disks, rebuilding a state, and who can read it."""

import json
import random
import re
import shlex
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from lab import BEARER, BINARY, Service, counts, last_error, problem, view, wait_until, wait_until_equal
from servers import ClickHouse, Postgres

Make = Callable[..., Service]
EXPECTED = {"video-cats": 30, "video-dogs": 20, "video-late": 7}


def flip_bit(path: Path, bit: int) -> None:
    data = bytearray(path.read_bytes())
    data[bit // 8] ^= 1 << bit % 8
    path.write_bytes(data)


def fill_state(service: Service) -> None:
    """Counts EXPECTED, of which some are late, and some reloads."""
    for video, count in EXPECTED.items():
        age = 90 * (video == "video-late")
        records = [view(video, age, eventId=f"{video}-{n}", sessionId=n, region="US") for n in range(count)]
        service.post(records + [record | {"eventId": None} for record in records])
    service.reconcile()
    service.await_counts(EXPECTED)


def run_named_command(service: Service, message: str) -> subprocess.CompletedProcess:
    words = shlex.split(re.search("`(tidewheel state rebuild .*?)`", message)[1])
    return subprocess.run([BINARY, *words[1:]], cwd=service.folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    "pattern",
    [
        "checkpoints/*",
        "data/*",
        "archive/*/*",
        "counts/*/*",
        "*/_tidewheel.json",
        "secrets/*",
        "log/*.log",
        "log/synced",
    ],
)
def test_a_flipped_bit_is_refused_by_name_or_harmless(make: Make, tmp_path: Path, pattern: str) -> None:
    service, chance = make(reconcile_every="0s", lateness="400ms").start(), random.Random(pattern)
    state, original = tmp_path / "tidewheel-state", tmp_path / "original"
    fill_state(service)
    service.stop()
    state.rename(original)
    for _ in range(8):
        shutil.copytree(original, state)
        path = chance.choice(sorted(state.glob(pattern)))
        flip_bit(path, chance.randrange(8 * path.stat().st_size))
        service.output.write_text("")
        service.launch()
        wait_until(
            lambda: (
                service.process.poll() is not None
                or service.get("/readyz").text == "ok\n"
                or "is damaged" in service.logs()
            )
        )
        if "is damaged" in service.logs() or service.process.poll() is not None:
            # An invalid title line of the log is named by the log's directory.
            assert path.name in service.logs() or "the log in" in last_error(service.logs())
        else:
            answer = service.post("", path="/admin/reconcile?from=0")
            assert answer.json()["drift"]["counts"] == 0 if answer.ok else path.name in problem(answer, 503)
            for board in (service.get("/trending"), service.get("/trending", region="US")):
                assert counts(board.json()) == EXPECTED if board.ok else path.name in service.logs()
        service.kill()
        shutil.rmtree(state)


def test_damage_in_the_last_acknowledged_write_is_refused_until_it_is_given_up(make: Make, tmp_path: Path) -> None:
    service = make(refresh="1m", checkpoint_every="1h").start()
    service.post(view("a"))
    service.post([view("b")] * 1000)
    service.kill()
    (segment,) = (tmp_path / "tidewheel-state/log").glob("*.log")
    flip_bit(segment, 8 * segment.stat().st_size - 100)
    message = service.refusal()
    assert f"{segment.name} is damaged" in message
    assert "bytes of the log are discarded" in run_named_command(service, message).stderr
    service.start(refresh="200ms").await_counts({"a": 1})


def damage_all_blocks(state: Path) -> None:
    for path in (state / "data").iterdir():
        flip_bit(path, 8 * path.stat().st_size - 20)


def test_the_command_that_the_error_names_rebuilds_the_state_and_the_stores(
    start: Callable, make: Make, tmp_path: Path
) -> None:
    postgres, clickhouse = start(Postgres), start(ClickHouse)
    (tmp_path / "history.jsonl").write_text(json.dumps(view("history", 600)))
    stores = {"postgres": postgres.url, "clickhouse": clickhouse.url}
    service = make(archive="my archive", log="log", backfill="history.jsonl", checkpoint_every="1h", **stores).start()
    expected = {"history": 1, "video-cats": 3, "open": 1, "unarchived": 2}
    service.post([view("video-cats", 90, eventId=n) for n in range(3)] + [copy := view("open", eventId="open")])
    service.reconcile()
    service.post([view("unarchived"), view("unarchived"), copy])
    service.await_counts(expected)
    service.kill()
    for _ in range(2):
        damage_all_blocks(tmp_path / "tidewheel-state")
        outcome = run_named_command(service, service.refusal())
        assert outcome.returncode == 0, outcome.stderr
        service.start().reconcile()
        assert service.await_counts(expected)["revision"] > 1_000_000_000
        assert service.reconcile(**{"from": 0})["drift"]["counts"] == 0
        totals = "SELECT video_id, sum(views) FROM video_views GROUP BY video_id HAVING sum(views) != 0"
        wait_until_equal(lambda totals=totals: (dict(clickhouse.rows(totals)), expected))
        wait_until_equal(lambda: (dict(postgres.rows("SELECT video_id, views FROM trending")), expected))
        service.kill()


def test_a_rebuild_changes_nothing_if_the_archive_is_damaged_or_the_service_is_running(
    make: Make, tmp_path: Path
) -> None:
    service, command = make().start(), "`tidewheel state rebuild tidewheel-state`"
    fill_state(service)
    assert "another process is using it" in run_named_command(service, command).stderr
    service.stop()
    path = min((tmp_path / "tidewheel-state/archive").glob("*/*.parquet"))
    flip_bit(path, 100)
    before, outcome = service.stored(), run_named_command(service, command)
    assert outcome.returncode == 1 and f"{path.name} is damaged" in outcome.stderr
    assert service.stored() == before


def test_a_service_whose_newest_board_is_unreadable_is_not_ready(make: Make, tmp_path: Path) -> None:
    service, state = make(window="365d").start(), tmp_path / "tidewheel-state"
    service.post(view("video-cats"))
    service.await_counts({"video-cats": 1})
    service.stop()
    boards = json.loads(subprocess.check_output([BINARY, "state", "inspect", state, "--json"]))["parts"]["boards: sink"]
    path = state / "data" / boards["state"][-1]["file"]
    bit = 8 * path.read_bytes().index(b"video-cats")
    flip_bit(path, bit)
    service.launch()
    wait_until(lambda: "cannot be read" in service.get("/readyz").text)
    problem(service.get("/trending"), 503)
    assert "tidewheel state rebuild" in service.get_status()["boardsProblem"]
    flip_bit(path, bit)
    wait_until(lambda: service.get("/readyz").text == "ok\n")
    assert service.get_status()["boardsProblem"] is None


class SmallDisk:
    """A tmpfs at `disk`, in a mount namespace of its own."""

    def __init__(self, directory: Path) -> None:
        (directory / "disk").mkdir()
        script = "mount -t tmpfs -o size=4m tmpfs disk && echo && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(["unshare", "-Urm", "sh", "-c", script], cwd=directory, **pipes)
        assert self.process.stdout.readline() == b"\n"
        self.command_prefix = [
            "nsenter",
            f"--target={self.process.pid}",
            "--user",
            "--mount",
            "--wd",
            "--preserve-credentials",
        ]
        self.filler = Path(f"/proc/{self.process.pid}/cwd/disk/filler")

    def fill(self) -> None:
        with suppress(OSError), self.filler.open("ab", buffering=0) as file:
            while file.write(bytes(4096)):
                pass


@pytest.fixture
def disk(tmp_path: Path) -> Iterator[SmallDisk]:
    small_disk = SmallDisk(tmp_path)
    yield small_disk
    small_disk.process.communicate()


def test_with_the_archive_disk_full_it_starts_and_catches_up_later(make: Make, disk: SmallDisk) -> None:
    service = make(archive="disk/archive")
    service.command_prefix = disk.command_prefix
    fill_state(service.start())
    service.stop()
    disk.fill()
    service.start().post([view("live"), view("late", 90)])
    service.await_counts(EXPECTED | {"live": 1})
    wait_until(lambda: "No space left" in (service.get_status()["stores"][0]["problem"] or ""))
    service.stop()
    service.start()
    disk.filler.unlink()
    service.reconcile()
    service.await_counts(EXPECTED | {"live": 1, "late": 1})


def test_with_the_state_disk_full_it_serves_its_last_boards_as_stale(make: Make, disk: SmallDisk) -> None:
    service = make(state="disk/state")
    service.command_prefix = disk.command_prefix
    fill_state(service.start())
    service.stop()
    disk.fill()
    service.launch()
    wait_until(lambda: "No space left" in (service.get("/admin/status", BEARER).json()["problem"] or ""))
    assert service.get("/readyz").text == "stale\n"
    assert service.board()["stale"] and counts(service.board()) == EXPECTED
    disk.filler.unlink()
    assert service.post(view("after")).status_code == 202
    service.await_counts(EXPECTED | {"after": 1})


def test_all_stored_files_are_private_unless_the_archive_is_shared_with_its_group(make: Make, tmp_path: Path) -> None:
    def list_modes(directory: str) -> set[int]:
        return {stat.S_IMODE(path.stat().st_mode) & 0o777 for path in (tmp_path / directory).rglob("*")}

    for directory, mode in (("state", 0o755), ("log", 0o755), ("shared", 0o2750)):
        (tmp_path / directory).mkdir()
        (tmp_path / directory).chmod(mode)
    for flags in ({}, {"state": "state", "log": "log", "archive": "shared"}):
        service = make(**flags)
        service.command_prefix = ["sh", "-c", 'umask 022 && exec "$@"', "sh"]
        fill_state(service.start())
        service.stop()
    assert stat.S_IMODE((tmp_path / "tidewheel-state").stat().st_mode) == 0o700
    assert list_modes("tidewheel-state") | list_modes("state") | list_modes("log") == {0o600, 0o700}
    assert list_modes("shared") == {0o640, 0o750}


def test_a_damaged_marker_of_the_archive_is_replaced_by_its_copy(make: Make, tmp_path: Path) -> None:
    service, marker = make().start(), tmp_path / "tidewheel-state/archive/_tidewheel.json"
    fill_state(service)
    service.stop()
    flip_bit(marker, 0)
    assert service.start().reconcile(**{"from": 0})["drift"]["counts"] == 0
    assert json.loads(marker.read_text())["format"] == 2
