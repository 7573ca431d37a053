"""nginx in front of the service, and schemathesis against its description."""

import json
import subprocess
import sys
from collections.abc import Callable
from http.client import HTTPConnection
from pathlib import Path

import requests

from lab import BEARER, ROOT, TOKEN, Service, accepts, free_port, problem, view, wait_until

Make = Callable[..., Service]

# Run by root, it looks up the group `nobody` unless it is given another, and Debian has none.
NGINX = """
user root; daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    proxy_cache_path cache keys_zone=boards:1m;
    server {
        listen 127.0.0.1:%d;
        location / {
            proxy_pass %s;
            proxy_http_version 1.1;
            proxy_cache boards;
            proxy_cache_revalidate on;
            add_header X-Cache $upstream_cache_status always;
        }
    }
}
"""


def test_nginx_caches_boards_for_ten_seconds_and_nothing_else(make: Make, tmp_path: Path) -> None:
    service, port = make(window="365d").start(), free_port()
    service.post(view("a"))
    service.await_counts({"a": 1})
    (tmp_path / "nginx.conf").write_text(NGINX % (port, service.url))

    def through(path: str, headers: dict | None = None) -> requests.Response:
        return requests.get(f"http://127.0.0.1:{port}{path}", headers=headers, timeout=30)

    with subprocess.Popen(["nginx", "-p", tmp_path, "-e", "stderr", "-c", "nginx.conf"]) as nginx:
        try:
            wait_until(lambda: accepts(port))
            first, second = through("/trending"), through("/trending", {"Origin": "https://player.example"})
            assert [first.headers["x-cache"], second.headers["x-cache"]] == ["MISS", "HIT"]
            assert through("/trending", {"If-None-Match": first.headers["etag"]}).status_code == 304
            for path in ("/admin/status", "/metrics", "/readyz", "/trending?revision=99"):
                assert [through(path, BEARER).headers["x-cache"] for _ in range(2)] == ["MISS", "MISS"]
            assert through("/admin/status").status_code == 401
            with requests.get(f"http://127.0.0.1:{port}/trending/stream", stream=True, timeout=5) as stream:
                assert any(line.startswith(b"data: ") for line in stream.iter_lines(1))
            renewed = wait_until(lambda: (answer := through("/trending")).headers["x-cache"] != "HIT" and answer)
            assert (renewed.headers["x-cache"], renewed.content) == ("REVALIDATED", first.content)
        finally:
            nginx.terminate()


def test_the_shipped_proxy_configuration_gives_each_player_its_own_rate(make: Make, tmp_path: Path) -> None:
    service, port = make(heartbeats="any", address_rate=1).start(), free_port()
    site = (ROOT / "packaging/nginx.conf").read_text().replace("127.0.0.1:8080", f"127.0.0.1:{service.port}")
    site = site.replace("listen 80;", f"listen 127.0.0.1:{port};")
    (tmp_path / "nginx.conf").write_text(NGINX.partition("    proxy_cache_path")[0] + site + "}")

    def send_heartbeat(address: str, number: int) -> int:
        connection = HTTPConnection("127.0.0.1", port, 30, source_address=(address, 0))
        body = json.dumps({"sessionId": f"{address}-{number}", "videoId": "a", "watchSeconds": 0})
        connection.request("POST", "/views/heartbeat", body, {"X-Forwarded-For": f"192.0.2.{number}"})
        return connection.getresponse().status

    with subprocess.Popen(["nginx", "-p", tmp_path, "-e", "stderr", "-c", "nginx.conf"]) as nginx:
        try:
            wait_until(lambda: accepts(port))
            assert "--trusted-proxy" in problem(
                requests.post(f"http://127.0.0.1:{port}/views/heartbeat", timeout=30), 403
            )
            service.stop()
            service.start(trusted_proxy="127.0.0.1")
            assert {send_heartbeat("127.0.0.2", number) for number in range(50)} == {200, 429}
            assert send_heartbeat("127.0.0.3", 0) == 200
        finally:
            nginx.terminate()


def test_schemathesis_finds_nothing(make: Make, tmp_path: Path) -> None:
    demo = make(bare=True, demo=True, token=TOKEN, session_rate=10_000, address_rate=10_000).start()
    wait_until(lambda: demo.board()["entries"])
    config = ["--config-file", Path(__file__).with_name("schemathesis.toml")]
    run = ["run", f"{demo.url}/openapi.json", "--header", f"Authorization: Bearer {TOKEN}", "--checks", "all"]
    command = [Path(sys.executable).with_name("schemathesis"), *config, *run]
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode == 0
