"""State on S3, and states that earlier versions have stored."""

import json
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pytest

from brokers import Broker
from lab import BINARY, TOKEN, Service, counts, now, replay, view, wait_until, wait_until_equal
from servers import S3, ClickHouse, Postgres, Redis
from traffic import Traffic

Make = Callable[..., Service]
STORED = Path(__file__).with_name("stored")


@pytest.mark.needs("transactions", "outage")
def test_format_1_opens_with_its_boards_its_unread_log_and_its_undelivered_revisions(
    make: Make, broker: Broker, tmp_path: Path
) -> None:
    """It has committed revision 1, {a: 2}. The log has a copy of one of those views, and one of b."""
    shutil.copytree(STORED / "format-1", tmp_path / "tidewheel-state")
    broker.create("revisions", 1)
    service = make(bare=True, window="1d", by="none", refresh="1s", out_of_order="0s", idle="1s", token="t")
    service.start(kafka=broker.address, output_topic="revisions", keep_revisions="36000d")
    end = "2027-01-03T00:00:00Z"
    service.await_counts({"a": 2, "b": 1}, end=end)
    assert counts(service.board(end=end, revision=1)) == {"a": 2}
    delivered = wait_until(lambda: len(messages := broker.read("revisions")) > 1 and messages)
    assert [counts(json.loads(message.value())) for message in delivered[:2]] == [{"a": 2}, {"a": 2, "b": 1}]


def test_archive_format_1_opens_with_its_sketch_its_unpublished_rows_and_its_undelivered_batches(
    start: Callable, make: Make, tmp_path: Path
) -> None:
    """The stores were down. Its files have {a: 2}, and its checkpoint a view of b and a late one of the day before."""
    shutil.copytree(STORED / "archive-format-1", tmp_path / "tidewheel-state")
    stores = [start(kind) for kind in (Redis, Postgres, ClickHouse)]
    service = make(window="1d", algorithm="sketch", epsilon=0.1, **{store.flag: store.url for store in stores}).start()
    service.reconcile()
    assert counts(service.board(end="2027-01-03T00:00:00Z")) == {"a": 2, "b": 1}
    assert counts(service.board(end="2027-01-02T00:00:00Z")) == {"late": 1}
    assert service.reconcile(**{"from": 0})["drift"]["counts"] == 0
    totals = "SELECT video_id, sum(views) FROM video_views_year GROUP BY video_id"
    wait_until_equal(lambda: (dict(stores[2].rows(totals)), {"a": 2, "b": 1, "late": 1}))
    wait_until_equal(
        lambda: (dict(stores[1].rows("SELECT video_id, views FROM leaderboard")), {"a": 2, "b": 1, "late": 1})
    )
    assert service.archived("count(*)") == [(4,)]


@pytest.mark.parametrize("fixture", ["before-scope-table", "archive-format-2"])
def test_a_stored_job_keeps_its_scopes_under_a_lower_limit(make: Make, tmp_path: Path, fixture: str) -> None:
    """It has a view of a in music, and two in pets. The first fixture has format 1, and so no table of scopes."""
    shutil.copytree(STORED / fixture, tmp_path / "tidewheel-state")
    service = make(window="36500d", refresh="1s", max_categories=1).start()
    answer = service.post([view("c", category=name) for name in ("new", "music", "pets")])
    assert answer.json()["refusedScopes"]["records"] == 1
    service.await_counts({"c": 3, "a": 1, "b": 1, "late": 1})
    assert counts(service.board(category="pets")) == {"b": 1, "c": 1, "late": 1}
    assert service.reconcile(**{"from": 0})["drift"]["counts"] == 0


def test_a_restored_savepoint_changes_the_lateness_and_closed_boards_stay_closed(make: Make, tmp_path: Path) -> None:
    service = make(window=["1h/1m", "1s"], lateness="1s").start()
    service.post(old := view("a"))
    end = (old["eventTime"] // 1000 + 1) * 1000
    wait_until(lambda: service.get("/trending", window="1s", end=end).json().get("completeness") == "final")
    closed = service.board(window="1s", end=end)
    service.kill()
    assert "savepoint" in service.refusal(lateness="1m")
    for action in ("savepoint", "restore"):
        subprocess.run([BINARY, "state", action, tmp_path / "tidewheel-state", "longer"], check=True)
    service.start(lateness="1m", out_of_order="400ms", reconcile_every="0s")
    delayed = view("b")
    wait_until(lambda: now() > delayed["eventTime"] + 3000)
    assert service.post([old | {"videoId": "closed"}, delayed]).json()["late"] == 1
    service.await_counts({"a": 1, "b": 1})
    assert service.board(window="1s", end=end) | {"stale": False} == closed | {"stale": False}
    service.reconcile()
    service.await_counts({"a": 1, "closed": 1}, window="1s", end=end)


def test_boards_are_served_and_healed_from_state_and_an_archive_on_s3(
    start: Callable, make: Make, tmp_path: Path
) -> None:
    keys = start(S3).keys
    service = make(state="s3://jobs/live", window="365d/1d", token=None, refresh="1s", lateness="1m")
    assert "--log DIR" in service.refusal(2, environment=keys)
    service.start(environment=keys, log="log")
    bearer = {"Authorization": f"Bearer {(tmp_path / 'log/token').read_text().strip()}"}
    service.post(view("a"), bearer)
    board = service.await_counts({"a": 1})
    service.post([view("b"), view("late", 86_400)], bearer)
    service.kill()
    service.start(environment=keys, log="log", token=TOKEN).await_counts({"a": 1, "b": 1})
    assert service.board(revision=1, end=board["windowEnd"])["entries"] == board["entries"]
    assert service.reconcile()["revisions"] == 1
    service.stop()
    last = replay("s3://jobs/live/archive", keys, window="365d/1d")[-1]
    assert counts(last) == counts(service.start(environment=keys, log="log").board()) == {"a": 1, "b": 1, "late": 1}
    assert "no archive in s3://jobs/none" in replay("s3://jobs/none", keys, code=1)


def test_an_archive_on_s3_has_each_record_once_through_kills_of_either_end(start: Callable, make: Make) -> None:
    server = start(S3)
    service = make(archive="s3://jobs/views", window=["1h/1m", "1s"], lateness="2m", checkpoint_every="200ms")
    service.start(environment=server.keys)
    with Traffic(service) as traffic:
        time.sleep(1)
        server.kill()
        time.sleep(1)
        service.settle()
        server.start()
        wait_until(lambda: max(service.metrics("store_backlog_batches")) == 0)
        service.kill()
        service.launch(server.keys | {"TIDEWHEEL_CRASH_AT": "archived:3"})
        assert service.process.wait(60) == -signal.SIGKILL
        service.start(environment=server.keys)
    traffic.check(service)
    service.reconcile()
    summary = service.folder / "summary"
    last = replay("s3://jobs/views", server.keys, window="365d/1d", by="none", summary=summary)[-1]
    assert counts(last) == Counter(record["videoId"] for record in traffic.acknowledged)
    service.stop()
    manifest = max((service.folder / "tidewheel-state/checkpoints").iterdir()).read_text().split("\n", 1)[1]
    (mark,) = json.loads(manifest)["parts"]["read: source"]["marks"]
    assert json.loads(summary.read_text())["read"] == mark["counts"]["read"]
