"""Prometheus metrics, as its own client library parses them."""

import json
import subprocess
from collections.abc import Callable

import requests

from lab import BINARY, Service, free_port, problem, samples, view, wait_until

Make = Callable[..., Service]


def test_the_service_tells_of_its_flow_and_its_checkpoints(make: Make) -> None:
    service = make(lateness="1m").start()
    service.post([view("a", eventId=1)] * 3 + [view("old", 600), {}])
    service.await_counts({"a": 1})
    expected = {
        "running": [1],
        "records_read_total": [4],
        "records_rejected_total": [0, 0, 1, 1, 0, 0],
        "views_duplicate_total": [2],
        "views_counted": [1],
        "posted_records_total": [4, 1],
        "boards_stale": [0],
    }
    assert {name: service.metrics(name) for name in expected} == expected
    for name in (
        "watermark_lag_seconds",
        "checkpoint_age_seconds",
        "checkpoint_duration_seconds",
        "backpressure_seconds_total",
    ):
        assert 0 <= service.metrics(name)[0] < 30, name
    assert sum(service.metrics("state_bytes")) > 100
    service.stop()
    assert service.start().metrics("records_read_total") == [0]


def test_any_pipeline_has_metrics() -> None:
    address = f"127.0.0.1:{free_port()}"
    command = [BINARY, "replay", "-", "--metrics-listen", address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as replay:

        def feed_and_look() -> list[float]:
            print(json.dumps(view("a", 100)), file=replay.stdin, flush=True)
            return samples(requests.get(f"http://{address}/metrics", timeout=30).text, "watermark_lag_seconds")

        assert wait_until(feed_and_look)[0] >= 130
    assert replay.returncode == 0


def test_metrics_need_the_token_except_on_their_own_port(make: Make) -> None:
    address = f"127.0.0.1:{free_port()}"
    service = make(metrics_listen=address).start()
    problem(service.get("/metrics"), 401)
    assert samples(requests.get(f"http://{address}/metrics", timeout=30).text, "boards_stale") == [0]
    statuses = [requests.get(f"http://{address}{path}", timeout=30).status_code for path in ("/readyz", "/trending")]
    assert statuses == [200, 404]
