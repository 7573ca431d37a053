"""Files and topics that other libraries have written, and output that they read."""

import csv
import gzip
import json
import os
import signal
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

import writers
from brokers import Broker
from lab import Service, counts, launch_replay, problem, replay, view, wait_until
from test_kafka import produce
from writers import NESTED, reshaped

Make = Callable[..., Service]
FLAGS = {"window": "10m/1m", "top": 5}


class Stream:
    def __init__(self, folder: Path, events: int = 6000) -> None:
        self.folder, self.json = folder, folder / "views.jsonl"
        self.rows = writers.generate(self.json, events)
        self.expected = replay(self.json, **FLAGS)
        assert len(self.expected) > 100

    def file(self, contents: bytes) -> Path:
        (self.folder / "views").write_bytes(contents)
        return self.folder / "views"

    def parquet(self, rows: list[dict] | None = None, **options: object) -> Path:
        pq.write_table(pa.Table.from_pylist(rows or self.rows), self.folder / "views.parquet", **options)
        return self.folder / "views.parquet"

    def check(self, path: Path, **flags: object) -> None:
        assert replay(path, field=NESTED, **FLAGS, **flags) == self.expected


@pytest.fixture
def stream(tmp_path: Path) -> Stream:
    return Stream(tmp_path)


def test_parquet_gives_what_json_gives(stream: Stream) -> None:
    for codec in ("none", "snappy", "gzip", "zstd", "lz4"):
        stream.check(stream.parquet(compression=codec, row_group_size=2500))
    stream.check(stream.parquet(data_page_version="2.0", use_dictionary=False))
    # These are instants, whatever the zone.
    stream.check(stream.parquet(use_deprecated_int96_timestamps=True), timezone="Asia/Tokyo")
    local = [row | {"event_time": row["event_time"].astimezone(ZoneInfo("Asia/Tokyo"))} for row in stream.rows]
    local = [row | {"event_time": row["event_time"].replace(tzinfo=None)} for row in local]
    stream.check(stream.parquet(local), timezone="Asia/Tokyo")
    assert "brotli" in replay(stream.parquet(compression="brotli"), code=1, field=NESTED).lower()


def test_each_type_of_column_is_read_as_its_value(tmp_path: Path) -> None:
    time = datetime(1971, 1, 1)
    columns = {
        "videoId": pa.array([b"007", b"\xff\x00", None, b"c"]),
        "eventTime": pa.array([time] * 4, pa.timestamp("ms", "UTC")),
        "delta": pa.array([Decimal("2.00"), Decimal("3.00"), None, None]),
        "watchSeconds": pa.array([30.5, float("nan"), None, 29.9], pa.float32()),
        "region": pa.array(["NA", None, None, None]).dictionary_encode(),
        "tags": pa.array([[1], [], None, [2]]),
    }
    pq.write_table(pa.table(columns), tmp_path / "types")
    boards = replay(tmp_path / "types", window="day", emit="last", rejects=tmp_path / "rejects")
    assert {board["region"]: counts(board) for board in boards} == {None: {"ff00": 3, "007": 2}, "NA": {"007": 2}}
    assert boards[0]["windowStart"] == "1971-01-01T00:00:00Z"
    reject = json.loads((tmp_path / "rejects").read_text())
    assert (reject["position"], json.loads(reject["record"])["eventTime"]) == (3, "1971-01-01T00:00:00Z")

    types = {"videoId": "long", "eventTime": {"type": "long", "logicalType": "local-timestamp-millis"}}
    types["delta"] = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    schema = {"type": "record", "name": "R", "fields": [{"name": name, "type": it} for name, it in types.items()]}
    (tmp_path / "types").write_bytes(
        writers.avro([{"videoId": 7, "eventTime": 0, "delta": Decimal(3)}], "null", schema)
    )
    (board,) = replay(tmp_path / "types", window="1h", emit="last", timezone="Etc/GMT+2")
    assert (counts(board), board["windowStart"]) == ({"7": 3}, "1970-01-01T02:00:00Z")


def test_columns_of_one_length_are_text_or_uuids_and_a_duration_is_no_number(tmp_path: Path) -> None:
    uuid, path = UUID("123e4567-e89b-12d3-a456-426614174000"), tmp_path / "types"
    columns = {"videoId": pa.array([uuid.bytes, b"short".ljust(16, b"\0")], pa.binary(16)), "eventTime": [1, 2]}
    pq.write_table(pa.table(columns), path)
    (board,) = replay(path, window="day", emit="last")
    assert counts(board) == {str(uuid): 1, "short": 1}
    pq.write_table(pa.table(columns | {"watchSeconds": [timedelta(seconds=1)] * 2}), path)
    replay(path, code=1, rejects=tmp_path / "rejects")
    assert "PT1S" in json.loads((tmp_path / "rejects").read_text().splitlines()[0])["detail"]


def test_a_partitioned_folder_gives_its_columns_back(stream: Stream) -> None:
    lake, flags = stream.folder / "lake", FLAGS | {"by": "region", "emit": "last"}
    pq.write_to_dataset(pa.Table.from_pylist(stream.rows), lake, ["region"])
    (lake / "_SUCCESS").write_text("done")

    def boards(path: Path, **more: object) -> dict:
        return {(it["windowEnd"], it["region"]): it["entries"] for it in replay(path, **flags, **more)}

    assert boards(lake, field=NESTED) == boards(lake / "*/*.parquet", field=NESTED) == boards(stream.json)


def test_avro_gives_what_json_gives(stream: Stream) -> None:
    for codec in ("null", "deflate", "snappy", "zstandard"):
        stream.check(stream.file(writers.avro(stream.rows, codec)))
    stream.check(stream.file(gzip.compress(writers.avro(stream.rows))))


def test_protobuf_gives_what_json_gives(stream: Stream) -> None:
    path = stream.file(writers.delimited(writers.protobuf_type(stream.folder), stream.rows))
    descriptors = stream.folder / "views.desc"
    stream.check(path, protobuf=descriptors)
    assert "shop.Video, shop.View" in replay(path, code=2, protobuf=descriptors, protobuf_message="Other")
    assert "not a Protobuf shop.Video" in replay(path, code=1, protobuf=descriptors, protobuf_message="Video")
    assert "--descriptor_set_out" in replay(path, code=2, protobuf=stream.folder / "views.proto")
    assert "--protobuf" in replay(path, code=1)


def test_a_protobuf_field_without_presence_is_refused(make: Make, tmp_path: Path) -> None:
    kind = writers.protobuf_type(tmp_path, writers.PROTO.replace("optional bool eligible", "int32 delta"))
    path, descriptors = tmp_path / "views", tmp_path / "views.desc"
    rows = [reshaped(view("a")) | {"delta": 2}, reshaped(view("b"))]
    path.write_bytes(writers.delimited(kind, [{k: v for k, v in row.items() if k != "eligible"} for row in rows]))
    flags = {"protobuf": descriptors, "window": "year", "by": "none", "emit": "last"}
    for error in (replay(path, code=1, field=NESTED, **flags), make(protobuf=descriptors, field=NESTED).refusal()):
        assert all(word in error for word in ("`optional`", "--field delta=", "--zero-as-written delta"))
    assert counts(replay(path, field=[*NESTED, "delta="], **flags)[0]) == {"a": 1, "b": 1}
    assert counts(replay(path, field=NESTED, zero_as_written="delta", **flags)[0]) == {"a": 2}


def test_a_path_reaches_into_parquet_maps(tmp_path: Path) -> None:
    labels = pa.map_(pa.string(), pa.struct({"id": pa.float64()}))
    columns = {
        "event": pa.array([{"props": {"video": {"id": 12345678901.0}}}, {"props": None}], pa.struct({"props": labels})),
        "codes": pa.array([{1: "jp"}, {}], pa.map_(pa.int32(), pa.string())),
        "eventTime": [1, 2],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "maps")
    fields = ["videoId=event.props.video.id", "region=codes.1"]
    boards, expected = replay(path, field=fields, window="day", emit="last"), {"12345678901": 1}
    assert {board["region"]: counts(board) for board in boards} == {None: expected, "JP": expected}
    assert "codes.2" in replay(path, code=1, field=[fields[0], "region=codes.2"])


def test_parquet_is_read_by_its_row_groups_and_only_in_the_columns_that_are_needed(tmp_path: Path) -> None:
    row_count, path = 37, tmp_path / "views"
    titles = pa.array([b"\xe9"] * row_count).view(pa.string())
    videos = pa.StructArray.from_arrays([pa.array([7.0] * row_count), titles], ["id", "title"])
    pq.write_table(pa.table({"video": videos, "eventTime": [1] * row_count}), path, row_group_size=10)
    # In Thrift's compact encoding, the file's row count is field 3, in zigzag, before the list in field 4.
    before, after = path.read_bytes().split(bytes([0x16, 2 * row_count, 0x19]))
    for claimed_count in (0, 5, row_count, 60):
        path.write_bytes(before + bytes([0x16, 2 * claimed_count, 0x19]) + after)
        assert pq.read_metadata(path).num_rows == claimed_count
        assert counts(replay(path, field="videoId=video.id", window="day", emit="last")[0]) == {"7": row_count}
    pq.write_table(pa.table({"videoId": ["a"], "eventTime": pa.array([20260601], pa.int32())}), path)
    assert "--time-format %Y%m%d" in replay(path, code=1)


def test_a_binary_file_that_is_cut_off_is_refused(stream: Stream) -> None:
    kind, container = writers.protobuf_type(stream.folder), writers.avro(stream.rows)
    second_block = container.index(container[-16:], container.index(container[-16:]) + 1) + 16
    files = [(stream.parquet().read_bytes(), [], {}), (container, [second_block + 1, second_block - 1], {})]
    files.append((writers.delimited(kind, stream.rows), [], {"protobuf": stream.folder / "views.desc"}))
    for whole, places, flags in files:
        for length in [5, 50, len(whole) - 9, len(whole) - 1, *places]:
            assert "cut off" in replay(stream.file(whole[:length]), code=1, field=NESTED, **FLAGS, **flags)


def test_csv_and_parquet_output_hold_every_revision_through_kills(tmp_path: Path) -> None:
    stream = Stream(tmp_path, 40_000)
    source = stream.parquet(row_group_size=7000)
    for name in ("boards.csv", "boards.parquet"):
        flags = FLAGS | {"field": NESTED, "output": tmp_path / name}
        replay(source, **flags)
        uninterrupted = (tmp_path / name).read_bytes()
        os.remove(tmp_path / name)
        flags |= {"state": tmp_path / f"{name}-state", "checkpoint_every": "1ms"}
        for step in ("committed:2", "synced:2"):
            assert launch_replay(source, {"TIDEWHEEL_CRASH_AT": step}, **flags).wait() == -signal.SIGKILL
        for _ in range(2):
            replay(source, **flags)
            assert (tmp_path / name).read_bytes() == uninterrupted
    assert not list(tmp_path.glob(".*"))

    def shown(row: dict) -> dict:
        times = {name: f"{row[name]:%FT%TZ}" for name in ("windowStart", "windowEnd", "asOf")}
        return {name: value for name, value in (row | times).items() if name not in ("errorBound", "confidence")}

    assert list(map(shown, pq.read_table(tmp_path / "boards.parquet").to_pylist())) == stream.expected
    with (tmp_path / "boards.csv").open() as file:
        rows = [
            (it["windowEnd"], it["region"], it["revision"], it["videoId"].removeprefix("'"), it["count"])
            for it in csv.DictReader(file)
        ]
    assert rows == [
        (board["windowEnd"], board["region"] or "", str(board["revision"]), entry["videoId"], str(entry["count"]))
        for board in stream.expected
        for entry in board["entries"] or [{"videoId": "", "count": ""}]
    ]
    sums = f"(FROM '{tmp_path}/boards.csv' SELECT sum(count)), (FROM '{tmp_path}/boards.parquet', unnest(entries) t(e)"
    assert len(set(duckdb.sql(f"SELECT {sums} SELECT sum(e.count))").fetchall()[0])) == 1


def test_an_avro_topic_is_read_by_its_registry_and_waits_while_that_is_down(make: Make, broker: Broker) -> None:
    registry, topic = writers.Registry(), broker.topic(1)
    client = SchemaRegistryClient({"url": registry.url})
    context, flags = SerializationContext(topic, "value"), {"kafka": broker.address, "topic": topic, "field": NESTED}
    first = AvroSerializer(client, json.dumps(writers.AVRO))(reshaped(view("a")), context)
    produce(broker, topic, [first, None, first[:-3], b"\0\0\0\1\1", json.dumps(view("json")), first])

    refusal = make(schema_registry=registry.url.replace("s3cret", "wr0ng"), **flags).refusal()
    assert "401" in refusal and "wr0ng" not in refusal
    service = make(schema_registry=registry.url, lateness="2m", **flags).start()
    service.await_counts({"a": 2})
    assert service.metrics("records_rejected_total")[0] == 3
    assert "produce views to that" in problem(service.post(view("a")), 421)

    client.register_schema("video", Schema(json.dumps(writers.VIDEO), "AVRO"))
    later = writers.AVRO | {"fields": [*writers.AVRO["fields"][1:], {"name": "video", "type": "Video"}]}
    later = Schema(json.dumps(later), "AVRO", [SchemaReference("Video", "video", 1)])
    second = AvroSerializer(client, later)(reshaped(view("b")), context)
    registry.is_down = True
    produce(broker, topic, [second])
    wait_until(lambda: "503" in service.logs() and service.board()["stale"])
    registry.is_down = False
    service.await_counts({"a": 2, "b": 1})
    assert "s3cret" not in service.logs()


def test_a_protobuf_topic_is_read_bare_or_framed(make: Make, broker: Broker, tmp_path: Path) -> None:
    kind, topic = writers.protobuf_type(tmp_path), broker.topic(1)
    framed = ProtobufSerializer(kind, SchemaRegistryClient({"url": writers.Registry().url}))
    bare = [kind(**reshaped(it)).SerializeToString() for it in (view("a"), view("short", watchSeconds=0))]
    produce(broker, topic, [*bare, b"\xff", framed(kind(**reshaped(view("b"))), SerializationContext(topic, "value"))])
    service = make(kafka=broker.address, topic=topic, field=NESTED, protobuf="views.desc", lateness="2m").start()
    service.await_counts({"a": 1, "b": 1})
    assert service.metrics("records_rejected_total")[0] == 1


def test_an_id_that_a_32_bit_float_may_have_rounded_is_invalid(tmp_path: Path) -> None:
    path, ids = (
        tmp_path / "views.parquet",
        pa.array([7, 2**24 + 1, 123_456_789], pa.int64()).cast(pa.float32(), safe=False),
    )
    pq.write_table(
        pa.table({"videoId": ids, "eventTime": [1, 1, 1], "delta": pa.array([2.0**25] * 3, pa.float32())}), path
    )
    assert counts(replay(path, window="1d")[-1]) == {"7": 2**25}
