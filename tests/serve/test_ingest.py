"""POST /view-events, and the embedded log."""

import gzip
import json
import shutil
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from lab import BEARER, TOKEN, Service, counts, now, problem, view, wait_until

Make = Callable[..., Service]


def test_one_record_an_array_and_json_lines_count_alike(make: Make) -> None:
    service = make(lateness="1m").start()
    one, two = (json.dumps(view(video)) for video in "ab")
    bodies = {
        one: 1,
        json.dumps(view("a"), indent=2): 1,
        json.dumps([view("a"), view("b")], indent=2): 2,
        f"{one}\n{two}": 2,
        f"\ufeff{one}\r\n\r\n{two}\r\n": 2,
        iter([one.encode(), b"\n", two.encode()]): 2,
    }
    for body, records in bodies.items():
        answer = service.post(body)
        assert (answer.status_code, answer.json()) == (202, {"accepted": records, "late": 0, "rejected": []})
    service.await_counts({"a": 6, "b": 4})


def test_placeholders_float_ids_and_malformed_unread_values_count_as_in_a_file(make: Make) -> None:
    service, time = make(lateness="1m").start(), now()

    def encode(video: bytes, members: bytes) -> bytes:
        return b'{"videoId":%s,"eventTime":%d,%s}' % (video, time, members)

    anonymous = encode(b"7.0", b'"eventId":"-","sessionId":"null","region":"null","bot":0.0,"watchSeconds":NaN')
    reloads = [
        encode(b'"b"', b'"sessionId":987654321987'),
        encode(b'"b"', b'"agent":"\\x22\xe9","sessionId":987654321987.0'),
        encode(b'"b"', b'"score":Infinity,"sessionId":"98765432198\\u0037"'),
    ]
    for body in (anonymous * 2, b"[%s,\n%s]" % (anonymous, anonymous), anonymous.replace(b",", b",\n") * 2):
        assert service.post(body).json() == {"accepted": 2, "late": 0, "rejected": []}
    assert service.post(b"\n".join([*reloads, encode(b"7", b'"delta":3')])).json()["accepted"] == 4
    service.await_counts({"7": 9, "b": 1})
    assert counts(service.board(region="null")) == {}
    assert b"98765432198" not in service.stored()
    assert "weighted by the field delta" in service.logs()


def test_each_bad_record_is_named_and_the_rest_count(make: Make) -> None:
    service = make().start()
    bad = {
        "videoId is missing": {"eventTime": now()},
        "not a JSON object": 7,
        "a day ahead": view("x", -90_000),
        "older than the horizon of 35d": view("x", 36 * 86_400),
        "at most a billion": view("x", delta=2**62),
        "longer than 64 KiB": view("x", note="n" * 70_000),
    }
    records = [view("a"), *bad.values(), view("old", 600), view("short", watchSeconds=1)]
    for body in (records, "\n\n".join(map(json.dumps, records))):
        answer = service.post(body).json()
        assert (answer["accepted"], answer["late"]) == (3, 1)
        assert [reject["index"] for reject in answer["rejected"]] == [1, 2, 3, 4, 5, 6]
        assert all(cause in reject["reason"] for cause, reject in zip(bad, answer["rejected"], strict=True))
    service.await_counts({"a": 2})
    assert service.metrics("views_late_total") == service.metrics("views_short_total") == [2]
    assert service.reconcile()["drift"]["added"] == 2


def test_a_request_without_a_valid_record_or_past_a_limit_is_refused(make: Make) -> None:
    service = make(max_body="300kB").start()
    assert "no record" in problem(service.post(""), 400)
    assert "not valid JSON" in problem(service.post("videoId,eventTime\na,1"), 400)
    assert "not UTF-8" in problem(service.post(b'{"videoId":"\xff"}'), 400)
    assert "array" in problem(service.post(json.dumps([view("a")])[:-1]), 400)
    assert "300000 bytes" in problem(service.post("x" * 3_000_000), 413)
    assert "300000 bytes" in problem(service.post(b"x" * 1000 for _ in range(400)), 413)
    assert "100000 records" in problem(service.post("1\n" * 100_001), 413)
    assert "100000 records" in problem(service.post("[" + "1," * 100_000 + "1]"), 413)
    assert "Content-Encoding" in problem(service.post(b"{}", BEARER | {"Content-Encoding": "br"}), 415)
    assert service.metrics("records_read_total") == [0]


def test_retries_reloads_and_corrections_follow_the_counting_rules(make: Make) -> None:
    service = make(lateness="1m").start()
    first, reload = view("a", eventId=1), view("b", sessionId="s")
    service.post([first, first, view("a", eventId=2), reload, reload, view("c", delta=5)])
    service.await_counts({"a": 2, "b": 1, "c": 5})
    service.post([first | {"eligibilityVersion": 1, "bot": True}, view("c", delta=-2)])
    service.await_counts({"a": 1, "b": 1, "c": 3})
    assert service.metrics("corrections_total") == service.metrics("views_duplicate_total") == [2]


def test_no_client_can_hurry_the_clock(make: Make) -> None:
    service = make().start()
    service.post([view("ahead", -3600, eventId=number) for number in range(5)])
    service.settle()
    assert service.post(view("a")).json()["late"] == 0
    service.await_counts({"a": 1})


def test_session_ids_and_the_token_are_not_stored_or_logged(make: Make) -> None:
    service = make(lateness="1m", log_level="debug").start()
    plain = json.dumps(view("a", sessionId="secret-session"))
    escaped = plain.replace("secret-session", "secret-sessio\\u006e")
    numbers = [
        json.dumps(view("b", sessionId=session) | {"eventTime": json.loads(plain)["eventTime"]})
        for session in (987654321987, "987654321987")
    ]
    others = [view("late", 600, sessionId="secret-session"), view("bad", sessionId=["secret-session"])]
    service.post("\n".join([plain, escaped, *numbers, *map(json.dumps, others)]))
    service.await_counts({"a": 1, "b": 1})
    shown = service.get("/metrics", BEARER).content + service.get("/admin/status", BEARER).content
    service.stop()
    everything = service.stored() + service.logs().encode() + shown
    assert [secret for secret in (b"secret-sess", b"987654321987", TOKEN.encode()) if secret in everything] == []


def test_the_first_start_shows_a_line_that_posts_a_view(make: Make) -> None:
    service = make(token=None, state="it's here", field="videoId=video", lateness="1m").start()
    line = next(line for line in service.logs().splitlines() if line.startswith("  curl"))
    assert json.loads(subprocess.check_output(["sh", "-c", line + " -s"]))["accepted"] == 1
    service.await_counts({"hello": 1})
    file = service.folder / "it's here/token"
    token = file.read_text().strip()
    assert [file.with_name(name).stat().st_mode & 0o077 for name in ("token", "secrets", "log")] == [0, 0, 0]
    assert token not in service.logs()
    service.stop()
    assert service.start().get("/admin/status", {"Authorization": f"Bearer {token}"}).status_code == 200


@pytest.mark.parametrize("harm", ["missing", "truncated"])
def test_a_log_that_has_lost_records_is_refused(make: Make, harm: str) -> None:
    service = make().start()
    service.post(view("a"))
    service.await_counts({"a": 1})
    service.stop()
    log, copy = service.folder / "tidewheel-state/log", service.folder / "copy"
    shutil.copytree(log, copy)
    if harm == "missing":
        shutil.rmtree(log)
    else:
        segment = next(log.glob("*.log"))
        segment.write_bytes(segment.read_bytes()[:-10])
    assert harm in service.refusal()
    assert counts(service.start(log=copy).board()) == {"a": 1}


def test_another_job_or_a_second_instance_is_refused_and_does_no_harm(make: Make) -> None:
    service = make().start()
    assert "choose another address with --listen" in make(listen=service.flags["listen"]).refusal()
    assert "another process is using it" in make().refusal()
    service.post(view("a"))
    service.await_counts({"a": 1})
    service.stop()
    assert "--top was 100, and is now 5" in service.refusal(top=5)
    assert "was the embedded log, and is now the topic t" in service.refusal(kafka="127.0.0.1:1", topic="t")


def test_overload_gets_429_and_passes(make: Make) -> None:
    service = make(log_size="1MB", checkpoint_every="1s", refresh="1m", lateness="1m").start()
    batch = "\n".join([json.dumps(view("a"))] * 10_000)
    full = wait_until(lambda: (answer := service.post(batch)).status_code != 202 and [answer])[0]
    assert "waiting to be counted" in problem(full, 429)
    assert full.headers["retry-after"] == "1"
    wait_until(lambda: service.post(batch).status_code == 202)

    head = (
        f"POST /view-events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {16 << 20}\r\n\r\n"
    )
    hogs = []
    while "under way" not in service.post(view("a")).text:
        assert len(hogs) < 50
        hogs.append(socket.create_connection(("127.0.0.1", service.port)))
        hogs[-1].sendall(head.encode())
    for hog in hogs:
        hog.close()
    wait_until(lambda: service.post(view("a")).status_code == 202)


def test_a_gzip_body_is_read_within_the_limit_on_its_decompressed_size(make: Make) -> None:
    service, headers = make(max_body="100kB").start(), BEARER | {"Content-Encoding": "gzip"}
    members = b"".join(gzip.compress(json.dumps(view(video)).encode() + b"\n") for video in "ab")
    assert service.post(members, headers).json()["accepted"] == 2
    assert "gzip" in problem(service.post(members[:-3], headers), 400)
    assert "100000 bytes" in problem(service.post(gzip.compress(b" " * 50_000_000), headers), 413)
    service.await_counts({"a": 1, "b": 1})


def test_the_catalog_fills_in_a_missing_category(make: Make, tmp_path: Path) -> None:
    (tmp_path / "catalog.csv").write_text('videoId,title,category\na,A,"Rock ""n"" Roll"\n')
    service = make(catalog="catalog.csv").start()
    absent = [{}, {"category": None}, {"category": "-"}, {"Category": ""}, {"sessionId": "s"}]
    service.post([view("a", **fields) for fields in absent] + [view("a", category="own"), view("b")])
    service.await_counts({"a": 5}, category='rock "n" roll')
    assert counts(service.board(category="own")) == {"a": 1}
