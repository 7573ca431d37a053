"""Redis, PostgreSQL and ClickHouse, from replays and from the service, through kills of either end."""

import json
import random
import re
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import pytest

import model
from lab import (
    BEARER,
    BINARY,
    Service,
    free_port,
    launch_replay,
    millis,
    now,
    replay,
    view,
    wait_until,
    wait_until_equal,
)
from readers import Watching, as_keys, as_rows, as_sums, clickhouse_sums, postgres_boards, redis_boards
from servers import IN_URL, ClickHouse, CurrentClickHouse, Postgres, Redis, Server
from traffic import Traffic

Make = Callable[..., Service]
Start = Callable[..., Server]
NEW_YEAR = millis("2026-01-01T00:00:00Z")
COUNTING = {"window": ["1h/10m", "1d/1h", "365d/1d"], "top": 5}
ALL = (Redis, Postgres, ClickHouse)


def urls(servers: list[Server]) -> dict[str, str]:
    return {server.flag: server.url for server in servers}


class Recording:
    """Six hours around a new year. The last record's time is wild, and must not make its window the newest."""

    def __init__(self, folder: Path, count: int) -> None:
        self.records = model.made_up(1, count, NEW_YEAR - 3 * model.HOUR, NEW_YEAR + 3 * model.HOUR - 5 * 60_000)
        self.records += [{"videoId": "only at first", "eventTime": NEW_YEAR - 2 * model.HOUR, "region": "FR"}]
        self.records += [{"videoId": "wild", "eventTime": NEW_YEAR + 9 * model.HOUR}]
        self.file = model.write(folder / "views.jsonl", self.records)
        self.revisions = replay(self.file, **COUNTING)
        ends = {
            "1h/10m": NEW_YEAR + 3 * model.HOUR,
            "1d/1h": NEW_YEAR + 3 * model.HOUR,
            "365d/1d": NEW_YEAR + model.DAY,
        }
        newest = [it for it in self.revisions if millis(it["windowEnd"]) == ends[it["window"]]]
        self.newest = list({(it["window"], it["region"], it["category"]): it for it in newest}.values())

    def check(self, cache: Redis, database: Postgres, warehouse: ClickHouse) -> None:
        assert redis_boards(cache) == as_keys(self.newest)
        assert postgres_boards(database) == as_rows(self.revisions)
        assert postgres_boards(database, "trending") == as_rows(self.newest)
        assert clickhouse_sums(warehouse) == as_sums(model.counted(self.records))


def test_a_replay_fills_the_stores_and_only_the_same_one_may_again(start: Start, tmp_path: Path) -> None:
    servers, recording = [start(kind) for kind in ALL], Recording(tmp_path, 3000)
    cache, database, warehouse = servers
    for flags in ({"workers": 1}, {"processes": 2}):
        replay(recording.file, **COUNTING, **urls(servers), **flags)
        recording.check(*servers)
    assert {"views:top:1h", "views:top:24h:region:FR", "views:top:365d:region:US:category:music%3Ajson"} < set(
        cache.client.keys()
    )
    assert not cache.client.exists("views:top:1h:region:FR")
    assert 3 * 3600 - 60 < cache.client.ttl("views:top:1h") <= 3 * 3600
    rows = [warehouse.rows(f"SELECT count() FROM video_views{level}")[0][0] for level in ("", "_year")]
    assert rows[0] > 1.5 * rows[1]

    # It has the same name and size.
    (tmp_path / "other").mkdir()
    other = tmp_path / "other/views.jsonl"
    other.write_text(recording.file.read_text().replace('"v1"', '"w1"'))
    for server in servers:
        for file, top in ((other, 5), (recording.file, 6)):
            refusal = replay(file, code=1, **COUNTING | {"top": top}, **urls([server]))
            assert "another job" in refusal
            assert "--name" in refusal
    replay(other, **COUNTING, **urls(servers), name="second", by="none")
    recording.check(*servers)
    assert set(redis_boards(cache, "second:")) == {"views:top:1h", "views:top:24h", "views:top:365d"}
    assert database.rows("SELECT count(*) FROM second_trending") == [(15,)]
    assert warehouse.rows("SELECT count() > 0 FROM second_video_views WHERE video_id = 'w1' AND region = 'US'") == [
        (1,)
    ]


def test_kills_of_a_replay_and_of_each_store_change_nothing_and_show_no_half_board(
    start: Start, tmp_path: Path
) -> None:
    servers, recording, chance = [start(kind) for kind in ALL], Recording(tmp_path, 20_000), random.Random(1)
    flags = (
        COUNTING | urls(servers) | {"state": tmp_path / "state", "checkpoint_every": "20ms", "output": tmp_path / "out"}
    )
    with Watching(*servers[:2]) as watching:
        # This one has no state, and leaves a part of the sums behind.
        killed = launch_replay(
            recording.file, {"TIDEWHEEL_CRASH_AT": "clickhouse-applying:2"}, **COUNTING, **urls(servers)
        )
        assert killed.wait(60) == -signal.SIGKILL
        for step in ("redis-written:1", "postgres-copied:2", "committed:1", "clickhouse-applying:2"):
            assert launch_replay(recording.file, {"TIDEWHEEL_CRASH_AT": step}, **flags).wait(60) == -signal.SIGKILL
        run = launch_replay(recording.file, **flags)
        for server in servers * 2:
            time.sleep(chance.random() * 0.2)
            server.kill()
            server.start()
        assert run.wait(120) == 0
        # Redis keeps nothing through a kill, and may have had its last one after the end.
        replay(recording.file, **flags)
    recording.check(*servers)
    whole = as_rows(recording.revisions)
    assert watching.seen
    assert all(whole[key] == entries for key, entries in watching.seen)


def newest_boards(service: Service) -> list[dict]:
    scopes = [{}, {"region": "US"}, {"region": "DE"}]
    boards = [service.board(window=window, **scope) for window in service.flags["window"] for scope in scopes]
    return [{name: value for name, value in board.items() if name != "stale"} for board in boards]


def check_live(service: Service, records: list[dict], cache: Redis, database: Postgres, warehouse: ClickHouse) -> None:
    service.settle()
    wait_until_equal(lambda: (redis_boards(cache), as_keys(newest_boards(service))))
    wait_until_equal(lambda: (postgres_boards(database, "trending"), as_rows(newest_boards(service))))
    wait_until_equal(lambda: (clickhouse_sums(warehouse), as_sums(model.counted(records))))


def test_the_service_outlives_each_store_and_they_catch_up(start: Start, make: Make) -> None:
    servers, chance = [start(kind) for kind in ALL], random.Random(2)
    service = make(window=["1h/1m", "1s", "30d/1d"], by="region", lateness="30s", **urls(servers)).start()
    with Traffic(service) as traffic, Watching(*servers[:2]) as watching:
        for server in servers:
            time.sleep(chance.random())
            server.kill()
        wait_until(lambda: sum(service.metrics("store_up")) == 2)
        assert all(store["problem"] for store in service.get("/admin/status", BEARER).json()["stores"][2:])
        time.sleep(4)
        service.kill()
        service.start().settle()
        assert max(service.metrics("store_backlog_batches")) <= 2
        for server in servers:
            server.start()
        for step in ("redis-written:3", "postgres-copied:5", "clickhouse-applying:5"):
            service.kill()
            service.launch({"TIDEWHEEL_CRASH_AT": step})
            assert service.process.wait(60) == -signal.SIGKILL
        service.start()
    traffic.check(service)
    late = [view("late", 86_400, region="DE"), view("late", 600, region="DE")]
    service.post(late)
    assert service.reconcile()["drift"] == {"counts": 2, "added": 2, "removed": 0}
    check_live(service, traffic.acknowledged + late, *servers)
    whole = postgres_boards(servers[1])
    assert len(watching.seen) > 10
    assert all(whole[key] == entries for key, entries in watching.seen)
    assert servers[1].rows("SELECT count(*) FROM leaderboard WHERE completeness = 'reconciled' AND series = '1s'") == [
        (4,)
    ]

    servers[0].client.flushall()
    wait_until_equal(lambda: (redis_boards(servers[0]), as_keys(newest_boards(service))))
    servers[0].client.expire("views:top:30d", 100)
    servers[0].client.delete("views:top:30d:region:US")
    wait_until(
        lambda: servers[0].client.ttl("views:top:30d") > 10_000 and servers[0].client.exists("views:top:30d:region:US")
    )
    assert IN_URL not in service.logs()
    assert b"s3cret" not in service.stored()


@pytest.mark.parametrize("kind", [ClickHouse, CurrentClickHouse])
def test_stores_join_a_job_and_follow_it_back_to_a_savepoint(kind: type, start: Start, make: Make) -> None:
    servers, records = [start(Redis), start(Postgres), start(kind)], []
    service = make(window=["365d"], by="region", lateness="1m", checkpoint_every="1s", **urls(servers[2:])).start()

    def post(*new: dict) -> None:
        records.extend(new)
        assert service.post(list(new)).status_code == 202

    def state(action: str) -> None:
        subprocess.run([BINARY, "state", action, "tidewheel-state", "early"], cwd=service.folder, check=True)

    post(*(view(video, region="US") for video in model.AWKWARD), view("gone", eventId="e"))
    service.settle()
    service.stop()
    service.flags |= urls(servers)
    check_live(service.start(), records, *servers)
    state("savepoint")
    post(view("b", region="DE"), view("gone", eventId="e", bot=True, eligibilityVersion=1), view("late", 7200))
    service.reconcile()
    check_live(service, records, *servers)
    service.stop()
    state("restore")
    service.start().reconcile()
    post(view("c"))
    check_live(service, records, *servers)
    service.stop()
    assert len(list((service.folder / "tidewheel-state/archive/_set-aside").iterdir())) > 0
    assert service.archived("count(*)") == [(len(records),)]


def test_the_current_clickhouse_takes_a_replay_and_its_repeats(start: Start, tmp_path: Path) -> None:
    server, recording = start(CurrentClickHouse), Recording(tmp_path, 3000)
    flags = COUNTING | urls([server]) | {"state": tmp_path / "state", "output": tmp_path / "out"}
    replay(recording.file, **COUNTING, **urls([server]))
    assert (
        launch_replay(recording.file, {"TIDEWHEEL_CRASH_AT": "clickhouse-applying:2"}, **flags).wait(60)
        == -signal.SIGKILL
    )
    replay(recording.file, **flags)
    assert clickhouse_sums(server) == as_sums(model.counted(recording.records))


@pytest.mark.parametrize(("kind", "name"), list(zip(ALL, ["Redis", "PostgreSQL", "ClickHouse"], strict=True)))
def test_tls_works_and_a_wrong_url_or_password_fails_at_the_start(
    kind: type, name: str, start: Start, make: Make, tmp_path: Path
) -> None:
    server, output = start(kind), tmp_path / "out"
    file = model.write(
        tmp_path / "views.jsonl", [view("nul\0", region="x" * 20_000), {"videoId": "old", "eventTime": -5e9}]
    )
    replay(file, {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}, window="1d", **{server.flag: server.tls_url})
    output.write_text("kept")
    wrong = {
        server.tls_url: (1, "certificate"),
        server.url.replace(IN_URL, "wrong-s3cret"): (1, "password|auth"),
        server.url.replace(str(server.port), str(free_port())): (1, "refused"),
        server.url.replace(IN_URL, "s3cret/x"): (2, "%2F"),
        "localhost": (2, "USER:PASSWORD"),
    }
    for url, (code, cause) in wrong.items():
        flags = {server.flag: url}
        for refusal in (replay(file, code=code, window="1d", output=output, **flags), make(**flags).refusal(code)):
            assert re.search(f"{name}.*({cause})", refusal, re.IGNORECASE), refusal
            assert "s3cret" not in refusal
    assert output.read_text() == "kept"


def test_a_replay_that_cannot_deliver_exits_1(start: Start) -> None:
    server, record = start(Redis), json.dumps({"videoId": "a", "eventTime": now()}).encode() + b"\n"
    run = launch_replay("-", window="1h", **urls([server]))
    run.stdin.write(record)
    run.stdin.flush()
    wait_until(lambda: len(server.client.client_list()) > 1)
    time.sleep(0.5)
    server.kill()
    errors = run.communicate(timeout=120)[1]
    assert run.returncode == 1
    assert b"cannot deliver to Redis" in errors
