"""POST /views/heartbeat."""

from collections.abc import Callable
from pathlib import Path

import requests

from lab import Service, counts, now, problem, wait_until

Make = Callable[..., Service]


def beat(service: Service, headers: dict | None = None, **fields: object) -> requests.Response:
    heartbeat = {"sessionId": "secret-session", "videoId": "a", "watchSeconds": 0} | fields
    return service.post(heartbeat, headers or {}, "/views/heartbeat")


def test_a_playback_is_one_view_however_often_a_heartbeat_is_sent(make: Make, tmp_path: Path) -> None:
    (tmp_path / "catalog.csv").write_text("VideoID, Title, Category\na, A, Music\n")
    service = make(min_watch="2s", catalog="catalog.csv", session_rate=1000, lateness="3s").start()
    began, first = now(), beat(service, watchSeconds=99).json()
    assert not first["counted"]
    resend = {"watchSeconds": 99, "token": first["token"], "region": "de"}
    counted = wait_until(lambda: (answer := beat(service, **resend).json())["counted"] and answer)
    assert now() - began >= 2000
    assert not beat(service, watchSeconds=1.9, token=first["token"]).json()["counted"]
    assert beat(service, watchSeconds=120, token=counted["token"]).json()["counted"]
    service.await_counts({"a": 1}, region="DE", category="music")

    service.kill()
    service.start()
    wait_until(lambda: beat(service, **resend).json()["counted"] and service.metrics("views_late_total")[0] > 0)
    service.settle()
    assert counts(service.board()) == {"a": 1}
    service.stop()
    assert b"secret-session" not in service.stored() + service.logs().encode()


def test_a_wrong_heartbeat_is_told_why(make: Make) -> None:
    service = make(session_rate=1000, heartbeats="any").start()
    token = beat(service, videoId=7, watchSeconds="1.5").json()["token"]
    assert beat(service, videoId="7", token=token).status_code == 200
    token = beat(service).json()["token"]
    for theft in ({"videoId": "b"}, {"sessionId": "other"}, {"token": token[:-3]}):
        assert "not given out" in problem(beat(service, **{"token": token} | theft), 403)
    for name, value in (
        ("region", "USA"),
        ("videoId", ""),
        ("sessionId", "s" * 129),
        ("watchSeconds", -1),
        ("watchSeconds", None),
        ("videoId", []),
    ):
        assert name in problem(beat(service, **{name: value}), 400)
    assert "videoId" in problem(service.post({"sessionId": "s", "watchSeconds": 1}, {}, "/views/heartbeat"), 400)
    problem(beat(service, padding="x" * 5000), 413)
    service.stop()
    assert "switched off" in problem(beat(service.start(state="other", field=["eventId=", "sessionId="])), 501)


def first_refusal(call: Callable[[int], requests.Response]) -> tuple[int, requests.Response]:
    return next((number, answer) for number in range(100) if (answer := call(number)).status_code != 200)


def test_sessions_and_addresses_have_buckets_and_only_a_trusted_proxy_names_the_address(make: Make) -> None:
    service = make(session_rate=1, address_rate=2, heartbeats="any").start()
    allowed, refused = first_refusal(lambda _: beat(service))
    assert allowed >= 10 and "this session" in problem(refused, 429) and int(refused.headers["retry-after"]) >= 1
    _, refused = first_refusal(lambda it: beat(service, sessionId=f"s{it}"))
    assert "this address" in problem(refused, 429)
    assert "--trusted-proxy 127.0.0.1" in problem(beat(service, {"X-Forwarded-For": "192.0.2.1"}), 403)

    service.stop()
    service.start(trusted_proxy="127.0.0.1")
    allowed, _ = first_refusal(
        lambda it: beat(service, {"X-Forwarded-For": f"10.0.0.{it}, 192.0.2.1"}, sessionId=f"s{it}")
    )
    assert allowed >= 20
    assert beat(service, {"X-Forwarded-For": "192.0.2.2"}).status_code == 200


def test_a_playback_that_is_paused_for_longer_than_the_lateness_counts_once(make: Make) -> None:
    service = make(min_watch="1ms", lateness="400ms", session_rate=1000, heartbeats="any").start()
    token = beat(service).json()["token"]
    for _ in range(2):
        for _ in range(4):
            service.settle()
        assert beat(service, watchSeconds=1, token=token).json()["counted"]
        service.settle()
        assert counts(service.board()) == {"a": 1}


def test_a_heartbeat_counts_only_a_video_in_the_catalog_and_a_region_of_iso_3166(make: Make, tmp_path: Path) -> None:
    service = make(min_watch="1ms", session_rate=1000).start()
    assert "--heartbeats any" in problem(beat(service), 404)
    service.stop()
    (tmp_path / "catalog.csv").write_text("videoId,title\na,A\n")
    service.start(catalog="catalog.csv")
    assert "no such video" in problem(beat(service, videoId="any text"), 404)
    for region in ("zz", "QQ", "jp", "NA"):
        fields = {"sessionId": region, "region": region, "watchSeconds": 1}
        fields["token"] = beat(service, **fields).json()["token"]
        wait_until(lambda fields=fields: beat(service, **fields).json()["counted"])
    service.await_counts({"a": 4})
    assert service.get("/api/v1/boards").json()["regions"] == ["JP", "NA"]
