"""Writes a file of JSON Lines in another format, with the defaults of that format's usual writer."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import fastavro
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, proto

COPIES = {
    "CSV": "FORMAT csv",
    "TSV": "FORMAT csv, DELIMITER '\t'",
    "Parquet": "FORMAT parquet",
    "JSON array": "FORMAT json, ARRAY true",
    "JSON Lines, gzip": "FORMAT json, COMPRESSION gzip",
    "JSON Lines, zstd": "FORMAT json, COMPRESSION zstd",
}
# Each type of DuckDB's, in Avro and in Protobuf.
TYPES = {
    "VARCHAR": ("string", "TYPE_STRING"),
    "BIGINT": ("long", "TYPE_INT64"),
    "DOUBLE": ("double", "TYPE_DOUBLE"),
    "BOOLEAN": ("boolean", "TYPE_BOOL"),
}


def records(source: Path) -> Iterator[dict[str, Any]]:
    with source.open() as lines:
        yield from map(json.loads, lines)


def write_protobuf(columns: dict[str, str], source: Path, target: Path) -> None:
    files = descriptor_pb2.FileDescriptorSet()
    view = files.file.add(name="view.proto").message_type.add(name="View")
    for number, (name, kind) in enumerate(columns.items(), 1):
        view.field.add(name=name, number=number, type=TYPES[kind][1], label="LABEL_OPTIONAL")
    target.with_name(".descriptors").write_bytes(files.SerializeToString())
    pool = descriptor_pool.DescriptorPool()
    pool.Add(files.file[0])
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("View"))
    with target.open("wb") as file:
        for record in records(source):
            proto.serialize_length_prefixed(message(**record), file)


def main(name: str, source: Path, target: Path) -> None:
    views = duckdb.read_json(str(source))
    columns = dict(zip(views.columns, map(str, views.types), strict=True))
    if name == "Protobuf":
        write_protobuf(columns, source, target)
    elif name == "Avro":
        fields = [{"name": name, "type": ["null", TYPES[kind][0]], "default": None} for name, kind in columns.items()]
        with target.open("wb") as file:
            fastavro.writer(file, {"type": "record", "name": "View", "fields": fields}, records(source))
    else:
        duckdb.execute(f"COPY views TO ? ({COPIES[name]})", [str(target)])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
