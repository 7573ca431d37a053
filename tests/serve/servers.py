"""Real Redis, PostgreSQL, ClickHouse and SeaweedFS servers on loopback, and the current ClickHouse through chdb."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psycopg
import redis
import requests

from lab import free_port, wait_until

PASSWORD = "s3cret/@:#?"
IN_URL = quote(PASSWORD, safe="")


def certify(folder: Path) -> None:
    """Makes `ca.pem`, and `server.pem` and `server.key` for localhost, unless they are there."""
    if (folder / "server.pem").exists():
        return
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    for more in (
        "-keyout ca.key -out ca.pem -subj /CN=tests",
        f"-keyout server.key -out server.pem -subj /CN=localhost {signed}",
    ):
        subprocess.run(request + more.split(), cwd=folder, check=True, capture_output=True)


class Server:
    """It keeps its files and ports through a kill."""

    flag: str
    url: str

    def __init__(self, folder: Path) -> None:
        self.root, self.folder = folder, folder / type(self).__name__
        self.port, self.tls_port, self.process = free_port(), free_port(), None
        self.folder.mkdir()
        certify(folder)

    def command(self) -> list:
        raise NotImplementedError

    def ping(self) -> object:
        raise NotImplementedError

    def is_up(self) -> bool:
        assert self.process.poll() is None, (self.folder / "output").read_text()
        with suppress(redis.RedisError, psycopg.Error, requests.RequestException):
            return bool(self.ping())
        return False

    def start(self) -> Server:
        with (self.folder / "output").open("a") as output:
            self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=output, stderr=output)
        wait_until(self.is_up)
        return self

    def kill(self) -> None:
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
            tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
            children = [int(pid) for task in tasks for pid in (task / "children").read_text().split()]
            for pid in [*children, self.process.pid]:
                os.kill(pid, signal.SIGKILL)
            self.process.wait()


class Redis(Server):
    flag = "redis"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.url = f"redis://:{IN_URL}@127.0.0.1:{self.port}/2"
        self.tls_url = f"rediss://:{IN_URL}@localhost:{self.tls_port}/2"
        self.client = redis.Redis("127.0.0.1", self.port, 2, PASSWORD, decode_responses=True, retry=None)

    def command(self) -> list:
        tls = f"--tls-port {self.tls_port} --tls-auth-clients no"
        tls += " --tls-cert-file ../server.pem --tls-key-file ../server.key"
        return [
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--requirepass",
            PASSWORD,
            *tls.split(),
        ]

    def ping(self) -> bool:
        return self.client.ping()


class Postgres(Server):
    flag = "postgres"
    # It refuses to run as root.
    AS_USER = ("unshare", "--user", "--map-user=1000", "--map-group=1000") if os.geteuid() == 0 else ()

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.url = f"postgres://tester:{IN_URL}@localhost:{self.port}/postgres"
        self.tls_url = f"{self.url}?sslmode=verify-full"
        (self.folder / "password").write_text(PASSWORD)
        initdb = "initdb -D data -U tester --pwfile password -A scram-sha-256 -E UTF8 --locale C --no-sync"
        subprocess.run([*self.AS_USER, *initdb.split()], cwd=self.folder, check=True, capture_output=True)

    def command(self) -> list:
        # A killed server leaves it, and its number may be a zombie's.
        (self.folder / "data/postmaster.pid").unlink(missing_ok=True)
        files = {"ssl_cert_file": self.root / "server.pem", "ssl_key_file": self.root / "server.key"}
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": "", "ssl": "on"}
        settings |= {"fsync": "off", "dynamic_shared_memory_type": "mmap", "timezone": "UTC", "jit": "off"}
        return [*self.AS_USER, "postgres", "-D", "data", *(f"--{name}={it}" for name, it in (settings | files).items())]

    def ping(self) -> list:
        return self.rows("SELECT 1")

    def rows(self, query: str) -> list[tuple]:
        with psycopg.connect(self.url, connect_timeout=10) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else []


class ClickHouse(Server):
    flag = "clickhouse"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.url = f"http://tester:{IN_URL}@127.0.0.1:{self.port}"
        self.tls_url = f"https://tester:{IN_URL}@localhost:{self.tls_port}/default"

    def command(self) -> list:
        access = "<networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota>"
        (self.folder / "config.xml").write_text(f"""<yandex>
            <logger><level>warning</level><console>1</console></logger>
            <listen_host>127.0.0.1</listen_host><http_port>{self.port}</http_port><https_port>{self.tls_port}</https_port>
            <openSSL><server><certificateFile>{self.root}/server.pem</certificateFile>
                <privateKeyFile>{self.root}/server.key</privateKeyFile><verificationMode>none</verificationMode></server></openSSL>
            <path>{self.folder}/data/</path><mark_cache_size>5368709120</mark_cache_size><timezone>Asia/Tokyo</timezone>
            <users><tester><password>{PASSWORD}</password>{access}</tester></users>
            <profiles><default/></profiles><quotas><default/></quotas></yandex>""")
        return ["clickhouse-server", f"--config-file={self.folder}/config.xml"]

    def ping(self) -> list:
        return self.rows("SELECT 1")

    def rows(self, query: str) -> list[tuple]:
        url, body = f"http://127.0.0.1:{self.port}", f"{query} FORMAT JSONCompact".encode()
        answer = requests.post(url, body, auth=("tester", PASSWORD), timeout=60)
        if not answer.ok:
            raise requests.HTTPError(answer.text)
        kinds = [int if "Int" in column["type"] else str for column in answer.json()["meta"]]
        return [tuple(kind(it) for kind, it in zip(kinds, row, strict=True)) for row in answer.json()["data"]]


class CurrentClickHouse(ClickHouse):
    def command(self) -> list:
        return [sys.executable, "-B", Path(__file__).with_name("chdb_server.py"), str(self.port)]


class S3(Server):
    """It has the bucket `jobs`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        servers = ["master", "volume", "filer", "s3"]
        self.ports = {f"{server}.port{kind}": free_port() for server in servers for kind in ("", ".grpc")}
        self.url = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.keys = {"AWS_ENDPOINT": self.url, "AWS_ALLOW_HTTP": "true", "AWS_SKIP_SIGNATURE": "true"}
        self.keys |= {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "s"}
        (self.folder / "identities").write_text(
            json.dumps({"identities": [{"name": "anonymous", "actions": ["Admin"]}]})
        )

    def command(self) -> list:
        flags = "server -dir=. -ip=127.0.0.1 -s3 -s3.config=identities -s3.port.iceberg=0 -master.volumeSizeLimitMB=64"
        flags += " -volume.max=50 -volume.minFreeSpace=0 -master.electionTimeout=1s"
        ports = [f"-{name}={port}" for name, port in self.ports.items()]
        return ["env", "-i", shutil.which("weed"), "-logdir=.", *flags.split(), *ports]

    def ping(self) -> bool:
        return requests.put(f"{self.url}/jobs", timeout=30).status_code in (200, 409)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        stores = [kind(Path(home)) for kind in (Redis, Postgres, ClickHouse)]
        try:
            print(*(f"--{store.flag}={store.start().url}" for store in stores), flush=True)
            sys.stdin.read()
        finally:
            for store in stores:
                store.kill()
