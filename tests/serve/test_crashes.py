"""Kills under load, alone and in clusters."""

import os
import random
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import pytest

from lab import BEARER, BINARY, Service, counts, create_cluster, problem, view, wait_until
from traffic import Traffic

Make = Callable[..., Service]
KILLS = int(os.environ.get("KILLS", "20"))
COUNTING = {"window": ["1h/1m", "1s"], "lateness": "2m"}


def test_each_acknowledged_view_counts_once_and_no_revision_changes(make: Make) -> None:
    service, chance = make(**COUNTING).start(), random.Random(1)
    with Traffic(service) as traffic:
        for _ in range(KILLS):
            time.sleep(chance.random() * 0.6)
            service.kill()
            service.launch(workers=chance.randint(1, 3))
        service.kill()
        for step in ("claim:1", "upload:3", "saved:3", "synced:3", "committed:3", "cleaning:3"):
            service.launch({"TIDEWHEEL_CRASH_AT": step})
            assert service.process.wait(60) == -signal.SIGKILL
        service.start()
    assert traffic.retries > KILLS
    traffic.check(service)


def test_waiting_in_the_log_makes_nothing_late_and_stopping_finalizes_nothing(make: Make) -> None:
    service = make(lateness="1s", window="365d")
    service.launch({"TIDEWHEEL_CRASH_AT": "saved:1"})
    service.process.wait(60)
    cluster = create_cluster(make, service.folder, 2, lateness="1s", window="365d")
    cluster[0].launch()
    assert wait_until(lambda: cluster[0].post(view("a"))).json()["late"] == 0
    problem(cluster[0].get("/readyz"), 503)
    time.sleep(2.5)
    cluster[0].stop()
    board = service.start().await_counts({"a": 1})
    service.stop()
    assert service.start().board() == board | {"stale": False, "completeness": "provisional"}


def await_stale(services: list[Service], is_stale: bool) -> None:
    for service in services:
        wait_until(lambda service=service: service.board()["stale"] == is_stale)


def test_with_any_member_down_readers_get_the_last_complete_board_marked_stale(make: Make, tmp_path: Path) -> None:
    cluster = create_cluster(make, tmp_path, 3, peer_timeout="4s", **COUNTING)
    for member in cluster:
        member.launch()
    await_stale(cluster, False)
    assert "process 0" in problem(cluster[1].post(view("a")), 421)
    with Traffic(*cluster) as traffic:
        for number, how in (
            (0, signal.SIGKILL),
            (1, signal.SIGKILL),
            (2, signal.SIGKILL),
            (0, signal.SIGSTOP),
            (1, signal.SIGTERM),
        ):
            victim, others = cluster[number], cluster[:number] + cluster[number + 1 :]
            victim.settle()
            before = wait_until(lambda victim=victim: sum(counts(victim.board()).values()))
            victim.process.send_signal(how)
            await_stale(others, True)
            wait_until(lambda others=others: others[0].board() == others[1].board())
            assert sum(counts(others[0].board()).values()) >= before
            wait_until(lambda others=others: others[0].get("/admin/status", BEARER).json()["problem"])
            if number == 2:
                # One that starts meanwhile has it too.
                others[1].kill()
                others[1].launch()
                wait_until(lambda others=others: others[0].board() == others[1].board())
            if how == signal.SIGSTOP:
                victim.process.send_signal(signal.SIGCONT)
            else:
                assert victim.process.wait(60) == (0 if how == signal.SIGTERM else -how)
                victim.launch()
            await_stale(cluster, False)
    for member in cluster[::2]:
        traffic.check(member)


@pytest.mark.parametrize("demo", [None, True])
def test_a_process_of_one_machine_is_started_again_while_the_server_stays_up(make: Make, demo: bool | None) -> None:
    service = make(processes=2, workers=1, demo=demo, lateness="1m").start()
    events = service.events(region="ZZ", window="1h")
    tasks = Path(f"/proc/{service.process.pid}/task")
    (child,) = [pid for task in tasks.iterdir() for pid in (task / "children").read_text().split()]
    os.kill(int(child), signal.SIGKILL)
    assert service.post(view("a", region="ZZ")).status_code == 202
    assert counts(next(events)[1]) == {"a": 1}
    service.stop()


def test_a_savepoint_brings_its_boards_back_and_the_log_is_counted_again(make: Make) -> None:
    service = make(window="365d", keep_revisions="0s").start()
    service.post(view("a"))
    service.await_counts({"a": 1})
    subprocess.run([BINARY, "state", "savepoint", "tidewheel-state", "early"], cwd=service.folder, check=True)
    service.post(view("b"))
    service.await_counts({"a": 1, "b": 1})
    wait_until(lambda: min(service.metrics("checkpoint_number")) > 30)
    service.stop()
    subprocess.run([BINARY, "state", "restore", "tidewheel-state", "early"], cwd=service.folder, check=True)
    assert service.start().await_counts({"a": 1, "b": 1})["revision"] == 1_000_000_001


def test_boards_go_on_when_the_state_is_beyond_memory(make: Make) -> None:
    service, batches = make(memory="64MB", workers=1, lateness="5m", by="none").start(), 12
    for batch in range(batches):
        service.post([view("a", eventId=f"{batch}-{n}", sessionId=f"{batch}-{n}") for n in range(50_000)])
    service.await_counts({"a": batches * 50_000})
    service.post(view("b"))
    service.await_counts({"a": batches * 50_000, "b": 1})


def test_boards_are_stale_within_seconds_of_a_peer_freezing(make: Make, tmp_path: Path) -> None:
    cluster = create_cluster(make, tmp_path, 2, refresh="1s", peer_timeout="1h")
    for member in cluster:
        member.launch()
    await_stale(cluster, False)
    cluster[1].process.send_signal(signal.SIGSTOP)
    await_stale(cluster[:1], True)
    assert "process 1" in cluster[0].get_status()["staleCause"]
    cluster[1].process.send_signal(signal.SIGCONT)
    await_stale(cluster, False)
