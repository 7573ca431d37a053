"""Writes views in binary formats, each by its own Python library."""

import io
import json
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fastavro
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, proto

from lab import BINARY, free_port

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
VIDEO = {
    "type": "record",
    "name": "Video",
    "fields": [{"name": "id", "type": "string"}, {"name": "category", "type": ["null", "string"]}],
}
AVRO = {
    "type": "record",
    "name": "View",
    "fields": [
        {"name": "video", "type": VIDEO},
        {"name": "event_time", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        *({"name": name, "type": ["null", "string"]} for name in ("event_id", "session_id", "region")),
        {"name": "watch_seconds", "type": ["null", "double"]},
        {"name": "bot", "type": ["null", "boolean"]},
        {"name": "eligible", "type": ["null", "boolean"]},
        {"name": "eligibility_version", "type": ["null", "int"]},
    ],
}
PROTO = """
syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
message Video { string id = 1; string category = 2; }
message View {
  Video video = 1;
  google.protobuf.Timestamp event_time = 2;
  string event_id = 3;
  string session_id = 4;
  string region = 5;
  optional double watch_seconds = 6;
  bool bot = 7;
  optional bool eligible = 8;
  int32 eligibility_version = 9;
}
"""
NESTED = ["videoId=video.id", "category=video.category"]


def generate(path: Path, events: int) -> list[dict]:
    """Writes JSON Lines, and gives the same views as a warehouse would shape them."""
    flags = ["--events", str(events), "--videos", "300", "--minutes", "20", "--corrections", "0.05"]
    path.write_bytes(subprocess.check_output([BINARY, "generate", *flags]))
    return [reshaped(json.loads(line)) for line in path.read_text().splitlines()]


def reshaped(view: dict) -> dict:
    return {
        "video": {"id": view["videoId"], "category": view.get("category")},
        "event_time": EPOCH + timedelta(milliseconds=view["eventTime"]),
        "event_id": view.get("eventId"),
        "session_id": view.get("sessionId"),
        "region": view.get("region"),
        "watch_seconds": view.get("watchSeconds", 60),
        "bot": view.get("bot"),
        "eligible": view.get("eligible"),
        "eligibility_version": view.get("eligibilityVersion"),
    }


def avro(rows: list[dict], codec: str = "null", schema: dict = AVRO) -> bytes:
    fastavro.writer(file := io.BytesIO(), schema, rows, codec=codec)
    return file.getvalue()


def protobuf_type(folder: Path, definition: str = PROTO) -> type:
    """The class of a view. Its descriptor set is left in `folder`, as views.desc."""
    (folder / "views.proto").write_text(definition)
    flags = ["-I.", "--include_imports", "--descriptor_set_out=views.desc", "views.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags], cwd=folder, check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((folder / "views.desc").read_bytes()).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.View"))


def delimited(kind: type, rows: list[dict]) -> bytes:
    file = io.BytesIO()
    for row in rows:
        proto.serialize_length_prefixed(kind(**row), file)
    return file.getvalue()


class Registry:
    """A mock of a schema registry: the few calls of its REST API that Confluent's serializers and a reader make."""

    def __init__(self) -> None:
        self.schemas, self.subjects, self.is_down = [], {}, False
        registry, port = self, free_port()

        class Handler(BaseHTTPRequestHandler):
            def answer(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, answer = registry.answer(self.path.split("?")[0].split("/")[1:], body, self.headers)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_GET = do_POST = answer

        self.address, self.server = f"127.0.0.1:{port}", ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.url = f"http://user:s3cret@{self.address}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def answer(self, path: list[str], body: bytes, headers: dict) -> tuple[int, object]:
        if self.is_down or headers.get("Authorization") != "Basic dXNlcjpzM2NyZXQ=":
            return (503 if self.is_down else 401), {}
        match path:
            case ["schemas", "types"]:
                return 200, ["AVRO", "PROTOBUF"]
            case ["schemas", "ids", number] if 0 < int(number) <= len(self.schemas):
                return 200, self.schemas[int(number) - 1]
            case ["subjects", subject, "versions"]:
                self.schemas.append(json.loads(body) | {"id": len(self.schemas) + 1, "subject": subject, "version": 1})
                self.subjects[subject] = self.schemas[-1]
                return 200, self.schemas[-1]
            case ["subjects", subject, "versions", "1"] | ["subjects", subject]:
                return 200, self.subjects[subject]
        return 404, {"error_code": 40403, "message": "Schema not found"}
