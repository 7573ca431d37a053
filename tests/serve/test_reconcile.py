"""The archive, reconciliation and backfill, held to a brute-force model and to the documented audit."""

import importlib.util
import json
import random
import shutil
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import duckdb
import pytest
import requests

import model
from brokers import Broker
from lab import BEARER, ROOT, Service, counts, millis, now, pairs, problem, replay, view, wait_until
from model import DAY, HOUR

Make = Callable[..., Service]
SERIES = {"1h/1m": (HOUR, 60_000), "1d/1h": (DAY, HOUR), "30d/1d": (30 * DAY, DAY), "365d/1d": (365 * DAY, DAY)}
COUNTING = {"window": list(SERIES), "top": 8, "reconcile_every": "0s", "keep_boards": "9d", "lateness": "1s"}
SCOPES = [{}, {"region": "US"}, {"category": "music"}, {"region": "DE", "category": "music:json"}]
NO_DRIFT = {"counts": 0, "added": 0, "removed": 0}


def sampled_boards(service: Service, days: int = 8) -> list[dict]:
    """The newest of each series, and others from the last days."""
    chance, boards = random.Random(1), []
    for window, (_, step) in SERIES.items():
        ends = [None, *((now() - chance.randrange(days * DAY) - 5000) // step * step for _ in range(12))]
        boards += [service.board(window=window, end=end, **chance.choice(SCOPES)) for end in ends]
        boards += [service.board(window=window, **scope) for scope in SCOPES]
    return boards


def check(service: Service, records: list[dict], top: int = 8) -> list[dict]:
    service.settle()
    boards, views = sampled_boards(service), model.counted(records)
    for board in boards:
        times = millis(board["windowStart"]), millis(board["windowEnd"])
        assert pairs(board) == model.ranking(views, *times, board["region"], board["category"])[:top], board
    assert sum(bool(board["entries"]) for board in boards) > len(boards) / 2
    return boards


def in_duckdb(archive: Path) -> Callable[[str, str], list]:
    database = duckdb.connect()
    database.sql(f"CREATE VIEW views AS SELECT *, epoch_ms(eventTime) AS ms FROM '{archive}/*/*.parquet'")
    return lambda window, query: database.execute(f"CREATE OR REPLACE VIEW audit AS {window}").sql(query).fetchall()


def in_spark(archive: Path) -> Callable[[str, str], list]:
    builder = importlib.import_module("pyspark.sql").SparkSession.builder.master("local[2]")
    settings = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": 2, "spark.driver.host": "127.0.0.1"}
    spark = builder.config(map=settings).getOrCreate()
    spark.read.parquet(str(archive)).selectExpr("*", "unix_millis(eventTime) AS ms").cache().createOrReplaceTempView(
        "views"
    )
    return lambda window, query: spark.sql(window).createOrReplaceTempView("audit") or spark.sql(query).collect()


ENGINES = [in_duckdb] + [in_spark] * bool(importlib.util.find_spec("pyspark"))


def audit(run: Callable[[str, str], list], board: dict, k: int) -> list[tuple]:
    times = f"{millis(board['windowStart'])} AS start_ms, {millis(board['windowEnd'])} AS end_ms"
    rows = run(f"SELECT {times}, 30000 AS min_watch_ms, {k} AS k", (ROOT / "docs/audit.sql").read_text())
    return [row[3:] for row in rows if row[:2] == (board["region"], board["category"])]


def purged(records: list[dict]) -> list[dict]:
    return [record | {"bot": True, "eligibilityVersion": 5} for record in records]


@pytest.mark.parametrize("processes", [1, 2])
def test_late_views_and_a_purge_reach_every_board_once_through_kills(processes: int, make: Make) -> None:
    service = make(**COUNTING, processes=processes, workers=2 // processes).start()
    records = model.made_up(1, 4000, now() - 9 * DAY, now() - 40_000)
    assert service.post(records).json()["late"] > 3000
    report = service.reconcile()
    assert report["drift"]["added"] - report["drift"]["removed"] == sum(it[-1] for it in model.counted(records))
    before = check(service, records)

    bots = [
        record for record in records if record["eventTime"] < now() - 6 * DAY and record["videoId"] in ("v0", "007")
    ]
    # Some purges are dated hours after their views, and one id comes again too long after to be a copy.
    uploads = [
        record | {"eventTime": record["eventTime"] + 5 * HOUR * (n % 2)} for n, record in enumerate(purged(bots))
    ]
    uploads += [*model.made_up(2, 500, now() - 2 * DAY, now() - DAY), records[0] | {"eventTime": now() - 3 * DAY}]
    service.post(uploads)
    for step in ("archived:1", "repaired:2", "revised:1"):
        service.settle()
        service.kill()
        service.launch({"TIDEWHEEL_CRASH_AT": step}, reconcile_every="1s")
        assert service.process.wait(60) == -signal.SIGKILL
        service.start()
    service.reconcile()
    after = check(service, records + uploads)

    closed = [
        (old, service.board(window=old["window"], end=old["windowEnd"], region=old["region"], category=old["category"]))
        for old in before
        if old["completeness"] == "reconciled"
    ]
    assert all(new["revision"] == old["revision"] + (pairs(new) != pairs(old)) for old, new in closed)
    assert {old["window"] for old, new in closed if pairs(new) != pairs(old)} >= {"1d/1h", "30d/1d", "365d/1d"}
    report = service.reconcile(**{"from": now() - 10 * DAY})
    assert (report["drift"], report["revisions"], report["rankingError"]["wrongBoards"]) == (NO_DRIFT, 0, 0)
    assert report["records"] > len(records) / 2

    service.stop()
    archive = service.folder / "tidewheel-state/archive"
    assert service.archived("count(*)") == [(len(records + uploads),)]
    assert b"secret-" not in service.stored()
    for engine in ENGINES:
        for board in after[::4]:
            assert audit(engine(archive), board, 8) == pairs(board)


def test_long_windows_are_ranked_from_summaries_of_days_also_where_those_are_not_the_calendars(make: Make) -> None:
    service, records = (
        make(window=["day", "30d/1d"], timezone="Asia/Kolkata", refresh="250ms", reconcile_every="0s").start(),
        [],
    )
    day = now() // DAY * DAY - 3 * DAY
    for seed in range(12):
        records += model.made_up(seed, 30, day, day + DAY) + purged(records[:seed])
        service.post(records)
        service.reconcile()
    assert len(list(service.folder.glob("tidewheel-state/counts/_summary=*/*.parquet"))) == 1
    midnight = day + 18 * HOUR + 30 * 60_000
    for window, end in (("day", midnight), ("day", midnight + DAY), ("30d", day + DAY), ("30d", day + 2 * DAY)):
        board = service.board(window=window, end=end, region="US")
        assert pairs(board) == model.ranking(model.counted(records), millis(board["windowStart"]), end, "US") != []


def test_on_schedule_live_boards_flow_on_and_later_windows_keep_the_repair(make: Make) -> None:
    service = make(window=["1m/1s", "1s"], by="none", reconcile_every="1s").start()
    events, late = service.events(window="1s"), view("late", 20, eventId="e")
    service.post([late, view("live")])
    reconciled = next(board for _, board in events if board["completeness"] == "reconciled")
    assert (counts(reconciled), reconciled["revision"]) == ({"late": 1}, 1)
    board = service.await_counts({"late": 1, "live": 1}, window="1m")
    wait_until(lambda: service.board(window="1m")["windowEnd"] > board["windowEnd"])
    assert counts(service.board(window="1m")) == {"late": 1, "live": 1}
    # This correction is on time, and of an event that the live count has forgotten.
    service.post(purged([late | {"eventTime": now()}]))
    service.await_counts({"live": 1}, window="1m")
    emptied = next(board for _, board in events if board["completeness"] == "reconciled")
    assert (emptied["windowEnd"], emptied["entries"], emptied["revision"]) == (reconciled["windowEnd"], [], 2)
    wait_until(lambda: service.metrics("reconcile_drift_views_total") == [1, 1])
    assert service.metrics("reconcile_revisions_total")[0] > 30
    assert service.metrics("reconcile_recall") == [1]
    assert service.get("/admin/status", BEARER).json()["reconciliations"][0]["drift"]["removed"] == 1


def test_a_range_finds_what_no_late_record_shows_and_missing_files_are_not_taken_for_no_views(make: Make) -> None:
    service = make(window="365d/1d", lateness="200ms").start()
    for _ in range(2):
        service.post(view("a", eventId="retried with a new time"))
        time.sleep(1)
    service.await_counts({"a": 2})
    assert service.reconcile()["drift"] == NO_DRIFT
    answer = service.post({"from": "2020-01-01T00:00:00Z", "to": now()}, path="/admin/reconcile")
    assert answer.json()["drift"] == {"counts": 1, "added": 0, "removed": 1}
    assert counts(service.board()) == {"a": 1}
    for body, cause in (({"from": "soon"}, "from must be"), ({"from": 9, "to": 8}, "after"), ({"form": 1}, "form")):
        assert cause in problem(service.post(body, path="/admin/reconcile"), 400)
    problem(service.post({}, {}, "/admin/reconcile"), 401)

    archive = service.folder / "tidewheel-state/archive"
    file = next(archive.glob("*/*.parquet"))
    whole = file.read_bytes()
    for damage, cause in ((lambda: file.write_bytes(whole[:-9]), "is damaged"), (file.unlink, "put its files back")):
        damage()
        assert cause in problem(service.post({"from": 0}, path="/admin/reconcile"), 503)
    service.settle()
    assert counts(service.board()) == {"a": 1}
    assert "put its files back" in replay(archive, code=1)
    assert "put its files back" in make(state="next", backfill=archive).refusal()
    file.write_bytes(whole[:100] + bytes(200) + whole[300:])
    assert "is damaged" in replay(archive, code=1)
    service.stop()
    assert "of another job" in make(state="other", archive=archive).refusal()
    shutil.rmtree(archive)
    assert "Put it back" in service.refusal()


def test_old_files_go_only_when_asked_and_no_archive_means_no_reconciliation(make: Make) -> None:
    assert "at least --reconcile-horizon" in make(keep_archive="1d").refusal(2)
    service = make(
        window="1s", lateness="200ms", reconcile_horizon="1s", keep_archive="1s", reconcile_every="1s"
    ).start()
    service.post(view("a"))
    service.reconcile()
    state = service.folder / "tidewheel-state"
    assert len(list(state.glob("*/date=*/*.parquet"))) == 2
    wait_until(lambda: not list(state.glob("*/date=*")))
    assert service.reconcile(**{"from": 0})["revisions"] == 0

    plain = make(state="plain", no_archive=True, window="365d/1d").start()
    assert "--no-archive" in problem(plain.post({}, path="/admin/reconcile"), 404)
    plain.post(view("before", eventId="e"))
    board = plain.await_counts({"before": 1})
    plain.stop()
    # What it counted then is in no archive, so a late copy of that cannot be told from a new view.
    plain.start(no_archive=None).post([view("before", 60, eventId="e"), view("after")])
    assert plain.reconcile(**{"from": 0})["drift"] == NO_DRIFT
    assert plain.await_counts({"before": 1, "after": 1})["windowEnd"] == board["windowEnd"]


def test_backfill_starts_full_with_no_gap_or_double_count_and_its_archive_starts_another_job(
    make: Make, tmp_path: Path
) -> None:
    history = model.made_up(3, 3000, now() - 370 * DAY, now() - 9 * DAY) + model.made_up(
        4, 3000, now() - 9 * DAY, now() - 120_000
    )
    recent = [view("recent", 1, eventId="r1"), view("recent", 1, sessionId="secret-s")]
    random.Random(1).shuffle(history)
    files = [model.write(tmp_path / "a.jsonl", history), model.write(tmp_path / "b.jsonl", [*recent, {"videoId": 1}])]
    service = make(**COUNTING | {"lateness": "1m"}, backfill=files)
    for step in ("upload:1", "archived:9", "repaired:30"):
        service.launch({"TIDEWHEEL_CRASH_AT": step})
        assert service.process.wait(60) == -signal.SIGKILL
    service.start().post(recent)
    service.settle()
    year = service.board(window="365d")
    assert pairs(year) == model.ranking(model.counted(history + recent), millis(year["windowStart"]), now())[:8]
    service.reconcile()
    check(service, history + recent)
    service.stop()
    for file in files:
        file.unlink()
    service.start().stop()
    service.start(backfill=None)

    posted, is_over = [], threading.Event()

    def post_until_refused() -> None:
        with suppress(requests.RequestException):
            while service.post(batch := [view("to the end")] * 9).status_code == 202:
                posted.extend(batch)
        is_over.set()

    threading.Thread(target=post_until_refused, daemon=True).start()
    wait_until(lambda: posted)
    service.stop()
    assert is_over.wait(10)
    archive, records = tmp_path / "tidewheel-state/archive", history + recent + posted
    for flags in ({"state": "own log"}, {"state": "same log", "log": "tidewheel-state/log"}):
        successor = make(**COUNTING | {"top": 60, "lateness": "1m"}, backfill=archive, **flags).start()
        successor.reconcile()
        check(successor, records, top=60)
        successor.stop()
        assert (
            successor.archived("count(DISTINCT sessionId)") == service.archived("count(DISTINCT sessionId)") == [(10,)]
        )

    last = {
        (it["window"], it["windowEnd"]): it for it in replay(archive, window="30d/1d", by="none", top=60, emit="last")
    }
    views = model.counted(records)
    assert len(last) > 300
    assert all(
        pairs(it) == model.ranking(views, millis(it["windowStart"]), millis(it["windowEnd"])) for it in last.values()
    )


def test_the_archive_of_a_killed_job_is_a_history_only_with_the_rest_of_its_log(make: Make) -> None:
    old = make(window="365d/1d", lateness="1m").start()
    old.post(view("a"))
    old.stop()
    old.start().post(view("b"))
    old.kill()
    assert "--log" in make(state="new", backfill="tidewheel-state").refusal()
    new = make(state="newer", window="365d/1d", lateness="1m", backfill="tidewheel-state", log="tidewheel-state/log")
    new.start().await_counts({"a": 1, "b": 1})
    new.stop()
    old.start().stop()
    assert json.loads((old.folder / "tidewheel-state/archive/_tidewheel.json").read_text())["isClosed"]
    new.start(state="newest", log=None).await_counts({"a": 1, "b": 1})
    assert "s3cret" not in replay("redis://:s3cret@localhost", code=2)


def test_a_backfill_that_cannot_be_is_refused(make: Make, tmp_path: Path) -> None:
    wrong = model.write(tmp_path / "wrong.jsonl", [{"video": "a", "eventTime": 1}])
    assert "--field videoId=video" in make(backfill=wrong).refusal()
    assert "missing.csv" in make(backfill="missing.csv").refusal()
    assert "pipe" in make(backfill="-").refusal(2)
    make().start().stop()
    assert "new --state" in make(backfill=wrong).refusal(2)


def test_a_job_on_kafka_heals_and_another_goes_on_where_its_archive_ends(make: Make, broker: Broker) -> None:
    topic = broker.topic(3)
    flags = {"kafka": broker.address, "topic": topic, "window": "365d/1d", "idle": "500ms", "lateness": "1s"}
    service, producer = make(**flags, reconcile_every="1s").start(), broker.producer()

    def produce(records: list[dict]) -> None:
        for record in records:
            producer.produce(topic, json.dumps(record))
        producer.flush()

    service.post([view("a")] * 5)
    service.await_counts({"a": 5})
    produce([view("late", 86_400, sessionId="secret-s")] * 2 + [view("too late", 40 * 86_400)])
    service.await_counts({"a": 5, "late": 1})
    service.stop()
    assert b"secret-s" not in service.stored()
    produce([view("meanwhile")] * 2)
    successor = make(**flags, state="new", backfill="tidewheel-state/archive").start()
    successor.reconcile()
    successor.await_counts({"a": 5, "late": 1, "meanwhile": 2})


def test_a_sketch_gives_its_bound_and_reconciliation_its_real_error(make: Make) -> None:
    service = make(
        algorithm="sketch", epsilon=0.01, window=["1h/1m", "2s"], top=5, lateness="1s", reconcile_every="0s"
    ).start()
    assert "7 counters (epsilon 0.01" in service.logs()
    assert service.board()["algorithmVersion"] == "count-min-1"
    problem(service.get("/trending", region="US"), 404)
    at = now()
    records = [{"videoId": f"v{n}", "eventTime": at, "delta": 1 + 3000 // (n + 1)} for n in range(3000)]
    truth = {record["videoId"]: record["delta"] for record in records}
    service.post(records)
    end = (at // 2000 + 1) * 2000
    board = wait_until(
        lambda: (it := service.get("/trending", window="2s", end=end).json()).get("completeness") == "final" and it
    )
    errors = [count - truth[video] for video, count in pairs(board)]
    assert 0 < max(errors) <= board["errorBound"] == -(-sum(truth.values()) // 100)
    assert board["confidence"] == 0.999
    service.kill()
    service.start()
    error = service.reconcile()["rankingError"]
    assert (error["largestCountError"], error["recall"], error["beyondBound"]) == (max(errors), 1, 0)
    exact = service.board(window="2s", end=end)
    assert (pairs(exact), exact["errorBound"], exact["completeness"]) == (list(truth.items())[:5], 0, "reconciled")
    service.post(view("late", 600, delta=10**6))
    service.reconcile()
    assert pairs(service.board(window="1h"))[0][0] == "late"
