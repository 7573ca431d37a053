"""Who may call what, and how much they may use up."""

import json
import socket
from collections.abc import Callable

import requests

from lab import BEARER, TOKEN, Service, problem, view, wait_until

Make = Callable[..., Service]
FOREIGN = {"Origin": "https://player.example"}


def test_writes_and_the_operators_data_need_the_token(make: Make) -> None:
    service = make().start()
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Basic {TOKEN}"}):
        answers = [service.post([view("a")] * 50_000, headers), service.get("/admin/status", headers)]
        for answer in (*answers, service.post("", headers, "/admin/demo/viral")):
            assert problem(answer, 401) and answer.headers["www-authenticate"] == "Bearer"
    assert "not a demo" in problem(service.post("", path="/admin/demo/viral"), 404)
    assert service.metrics("records_read_total") == [0]
    logs = [json.loads(line) for line in service.logs().splitlines() if not line.startswith("The dashboard")]
    assert logs[0]["message"] == "listening"


def test_other_origins_may_only_read_boards_and_send_heartbeats(make: Make) -> None:
    service = make().start()

    def is_open(path: str, method: str) -> bool:
        asking = FOREIGN | {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": "content-type"}
        answers = [requests.options(service.url + path, headers=asking, timeout=30)]
        answers.append(requests.request(method, service.url + path, headers=FOREIGN | BEARER, stream=True, timeout=30))
        (allowed,) = {answer.headers.get("access-control-allow-origin") for answer in answers}
        return allowed == "*"

    assert is_open("/views/heartbeat", "POST")
    assert all(is_open(path, "GET") for path in ("/trending", "/trending/stream", "/api/v1/videos/top"))
    assert not is_open("/view-events", "POST")
    assert not any(is_open(path, "GET") for path in ("/", "/admin/status", "/metrics", "/openapi.json", "/healthz"))


def test_a_demo_on_loopback_needs_no_token_and_refuses_other_sites(make: Make) -> None:
    demo = make(bare=True, demo=True).start()
    for headers in ({}, {"Origin": demo.url, "Sec-Fetch-Site": "same-origin"}, {"Host": f"localhost:{demo.port}"}):
        assert demo.post(view("a"), headers).status_code == 202
    for headers in (FOREIGN, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
        assert "other sites" in problem(demo.post(view("a"), headers), 403)
        assert "other sites" in problem(demo.post("", headers, "/admin/demo/viral"), 403)
    for host in ("rebound.example", "localhost.rebound.example", "127.0.0.1.rebound.example"):
        assert "Host" in problem(demo.get("/trending", {"Host": host}), 403)
    demo.stop()
    assert [path.name for path in demo.folder.iterdir()] == [demo.output.name]


def connect(service: Service, request: bytes) -> socket.socket:
    client = socket.create_connection(("127.0.0.1", service.port), timeout=60)
    client.sendall(request)
    return client


def test_connections_and_streams_are_limited_but_probes_are_still_answered(make: Make) -> None:
    service = make(max_connections=8).start()
    streams = [requests.get(service.url + "/trending/stream", stream=True, timeout=60) for _ in range(5)]
    assert [stream.status_code for stream in streams] == [200, 200, 200, 200, 429]
    streams[-1].close()
    wait_until(lambda: service.metrics("http_streams") == [4])

    slow = [connect(service, b"GET /healthz HTTP/1.1\r\n") for _ in range(300)]
    assert "too many connections" in problem(service.get("/trending"), 429)
    assert [service.get(path).text for path in ("/healthz", "/readyz")] == ["ok\n", "ok\n"]
    assert service.metrics("http_streams") == [4]
    assert b"429 Too Many Requests" in slow[-1].recv(1000)


def test_a_slow_head_is_dropped_and_an_idle_connection_outlasts_it(make: Make) -> None:
    service, request = make().start(), b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
    idle, slow_second = connect(service, request), connect(service, request)
    assert idle.recv(1000).endswith(b"ok\n") and slow_second.recv(1000).endswith(b"ok\n")
    slow_first = connect(service, request[:10])
    slow_second.sendall(request[:10])
    assert [slow_first.recv(1000), slow_second.recv(1000)] == [b"", b""]
    idle.sendall(request)
    assert idle.recv(1000).endswith(b"ok\n")


def test_a_stream_that_is_not_read_is_dropped(make: Make) -> None:
    service = make(window="1m/1s", refresh="1s").start()
    service.post([view(f"video-{number}") for number in range(100)])
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        client.connect(("127.0.0.1", service.port))
        client.sendall(b"GET /trending/stream HTTP/1.1\r\nHost: a\r\n\r\n")
        wait_until(lambda: service.metrics("http_streams") == [1])
        wait_until(lambda: service.metrics("http_streams") == [0], 45)


def test_an_unknown_query_parameter_is_refused_by_name(make: Make) -> None:
    service = make().start()
    for path in ("/trending", "/api/v1/videos/top", "/trending/stream", "/api/v1/boards", "/admin/status"):
        assert "`regoin`" in problem(service.get(path, BEARER, regoin="US"), 400)
    assert "window, region" in problem(service.get("/trending", FOREIGN, titles="true"), 400)
    assert service.get("/trending", FOREIGN, x="").headers["access-control-allow-origin"] == "*"
    assert "`dry_run`" in problem(service.post(view("a"), path="/view-events?dry_run=1"), 400)
    assert service.get("/", utm_source="mail").status_code == 200
