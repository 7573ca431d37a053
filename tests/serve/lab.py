"""Starts the service, and talks to it as a client would."""

import fcntl
import json
import operator
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import duckdb
import requests
from prometheus_client.openmetrics.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("BINARY_UNDER_TEST", ROOT / "target/debug/tidewheel"))
TOKEN = "a-token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
QUICK = {"refresh": "200ms", "out_of_order": "0s", "lateness": "2s", "idle": "200ms", "window": "1h/1m", "workers": 2}
# Below the range that the system hands out, so that no connection takes a port while its server is down.
PORTS = range(20_000, 30_000)
_port_locks = []


def wait_until[T](probe: Callable[[], T], seconds: float = 60) -> T:
    """The first true result. A server that is not there yet counts as a false one."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := probe():
                return result
        except requests.ConnectionError as error:
            result = error
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.03)


def wait_until_equal(both: Callable[[], tuple[object, object]]) -> None:
    """Waits until the two things that it gives are equal."""
    with suppress(AssertionError):
        return wait_until(lambda: operator.eq(*both()))
    actual, expected = both()
    assert actual == expected


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port() -> int:
    """A port that no other test has."""
    folder = Path(tempfile.gettempdir(), f"tidewheel-ports-{os.getuid()}")
    folder.mkdir(exist_ok=True)
    for port in PORTS:
        lock = (folder / str(port)).open("w")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            lock.close()
            continue
        _port_locks.append(lock)
        return port
    raise AssertionError("no port is free")


def now() -> int:
    return int(time.time() * 1000)


def millis(text: str) -> int:
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def view(video: str, age: float = 0, **more: object) -> dict:
    return {"videoId": video, "eventTime": now() - int(age * 1000)} | more


def counts(board: dict) -> dict[str, int]:
    return dict(pairs(board))


def pairs(board: dict) -> list[tuple[str, int]]:
    return [(entry["videoId"], entry["count"]) for entry in board["entries"]]


def arguments(flags: dict[str, object]) -> list[str]:
    """A flag that is None is left out, and one that is a list is repeated."""
    words = []
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        values = [] if value is None else value if isinstance(value, list) else [value]
        words += [flag if value is True else f"{flag}={value}" for value in values]
    return words


def last_error(output: str) -> str:
    return f"\n{output}".rpartition("\nerror: ")[2]


def launch_replay(file: object, environment: dict | None = None, **flags: object) -> subprocess.Popen:
    command, pipe = [BINARY, "replay", file, *arguments({"output": os.devnull} | flags)], subprocess.PIPE
    return subprocess.Popen(command, env=os.environ | (environment or {}), stdin=pipe, stdout=pipe, stderr=pipe)


def replay(file: object, environment: dict | None = None, code: int = 0, **flags: object) -> list[dict] | str:
    """Its revisions, or the error that it must end with."""
    run = launch_replay(file, environment, **{"output": None} | flags)
    output, errors = run.communicate(timeout=120)
    assert run.returncode == code, errors.decode()
    return last_error(errors.decode()) if code else [json.loads(line) for line in output.splitlines()]


class Service:
    """One process."""

    def __init__(self, folder: Path, **flags: object) -> None:
        self.folder, self.port, self.process = folder, free_port(), None
        self.url, self.output = f"http://127.0.0.1:{self.port}", folder / f"{self.port}.log"
        self.command_prefix: list[str] = []
        self.flags = {"listen": f"127.0.0.1:{self.port}"} | flags

    def launch(self, environment: dict | None = None, **changes: object) -> None:
        command = [*self.command_prefix, BINARY, "serve", *arguments(self.flags | changes)]
        environment = os.environ | {"TMPDIR": str(self.folder)} | (environment or {})
        with self.output.open("a") as output:
            self.process = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=output, stderr=output)

    def start(self, **changes: object) -> Service:
        self.launch(**changes)
        wait_until(lambda: self.process.poll() is not None or self.get("/readyz").text == "ok\n")
        assert self.process.poll() is None, self.logs()
        return self

    def refusal(self, code: int = 1, **changes: object) -> str:
        """Starts it, and gives the error that it must end with."""
        self.launch(**changes)
        assert self.process.wait(60) == code, self.logs()
        return last_error(self.logs())

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(60) == 0, self.logs()

    def logs(self) -> str:
        return self.output.read_text()

    def get(self, path: str, headers: dict | None = None, **parameters: object) -> requests.Response:
        return requests.get(self.url + path, parameters, headers=headers, timeout=30)

    def post(self, body: object, headers: dict = BEARER, path: str = "/view-events") -> requests.Response:
        data = json.dumps(body) if isinstance(body, dict | list) else body
        return requests.post(
            self.url + path, data.encode() if isinstance(data, str) else data, headers=headers, timeout=30
        )

    def board(self, **parameters: object) -> dict:
        answer = self.get("/trending", **parameters)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def await_counts(self, expected: dict[str, int], **parameters: object) -> dict:
        boards = []
        try:
            wait_until(lambda: boards.append(self.board(**parameters)) or counts(boards[-1]) == expected)
        except AssertionError:
            assert counts(boards[-1]) == expected
        return boards[-1]

    def settle(self) -> None:
        """Waits until all that is dated up to now has been published."""
        moment = now()
        wait_until(lambda: millis(self.get("/api/v1/boards").json()["asOf"] or "1970-01-02T00:00Z") > moment)

    def events(self, headers: dict | None = None, **parameters: object) -> Iterator[tuple[str, dict]]:
        """Opens a stream, and gives each id and board."""
        answer = requests.get(self.url + "/trending/stream", parameters, headers=headers, stream=True, timeout=60)
        assert answer.headers["content-type"] == "text/event-stream", answer.text
        lines = (line for line in answer.iter_lines(None) if line.startswith((b"id: ", b"data: ")))
        return ((name[4:].decode(), json.loads(data[6:])) for name, data in zip(lines, lines, strict=False))

    def metrics(self, name: str) -> list[float]:
        return samples(self.get("/metrics", BEARER).text, name)

    def get_status(self) -> dict:
        return self.get("/admin/status", BEARER).json()

    def reconcile(self, **times: object) -> dict:
        answer = requests.post(f"{self.url}/admin/reconcile", params=times, headers=BEARER, timeout=120)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def archived(self, columns: str) -> list[tuple]:
        archive = self.folder / (self.flags.get("state") or "tidewheel-state") / "archive"
        return duckdb.sql(f"SELECT {columns} FROM '{archive}/*/*.parquet'").fetchall()

    def stored(self) -> bytes:
        return b"".join(path.read_bytes() for path in (self.folder / "tidewheel-state").rglob("*") if path.is_file())


def create_cluster(make: Callable[..., Service], directory: Path, count: int, **flags: object) -> list[Service]:
    (directory / "secret").write_text("a secret of the cluster")
    peers = ",".join(f"127.0.0.1:{free_port()}" for _ in range(count))
    return [make(peers=peers, process=number, secret_file="secret", workers=1, **flags) for number in range(count)]


def samples(page: str, name: str) -> list[float]:
    families = text_string_to_metric_families(page)
    return [sample.value for family in families for sample in family.samples if sample.name == f"tidewheel_{name}"]


def problem(answer: requests.Response, status: int) -> str:
    """The cause that a failure names."""
    assert (answer.status_code, answer.headers["content-type"]) == (status, "application/problem+json"), answer.text
    assert answer.json()["status"] == status
    return answer.json()["detail"]
