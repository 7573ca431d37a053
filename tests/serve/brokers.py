"""The Kafka brokers that tests run against, and what each can do."""

import ctypes
import os
import shutil
import subprocess
import time
import uuid
from importlib.metadata import files
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from isolation import VERSIONS, Proxy
from lab import accepts, free_port, wait_until


class Broker:
    """The cluster at KAFKA_BROKERS, which must be one for tests."""

    abilities = frozenset({"transactions", "kcat", "growth", "retention"})

    def __init__(self, _folder: Path) -> None:
        self.address = os.environ["KAFKA_BROKERS"]

    def config(self, **more: object) -> dict:
        return {"bootstrap.servers": self.address, "log_level": 0} | {k.replace("_", "."): v for k, v in more.items()}

    def topic(self, partitions: int) -> str:
        name = f"t-{uuid.uuid4().hex[:8]}"
        self.create(name, partitions)
        return name

    def create(self, name: str, partitions: int) -> None:
        admin = AdminClient(self.config())
        admin.create_topics([NewTopic(name, partitions)])[name].result(30)

    def grow(self, name: str, partitions: int) -> None:
        admin = AdminClient(self.config())
        admin.create_partitions([NewPartitions(name, partitions)])[name].result(30)

    def delete_before(self, name: str, offset: int) -> None:
        admin = AdminClient(self.config())
        [future.result(30) for future in admin.delete_records([TopicPartition(name, 0, offset)]).values()]

    def producer(self, **more: object) -> Producer:
        return Producer(self.config(enable_idempotence=True, linger_ms=1, reconnect_backoff_max_ms=200, **more))

    def read(self, name: str) -> list[Message]:
        """All that a read_committed consumer sees."""
        settings = {"isolation_level": "read_committed", "enable_partition_eof": True, "enable_auto_commit": False}
        consumer = Consumer(self.config(group_id="test", fetch_wait_max_ms=20, **settings))
        unread, messages = set(consumer.list_topics(name, 30).topics[name].partitions), []
        consumer.assign([TopicPartition(name, partition, OFFSET_BEGINNING) for partition in unread])
        while unread:
            message = consumer.poll(30)
            if not message.error():
                messages.append(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
        consumer.close()
        return messages

    def close(self) -> None:
        pass


class Mock(Broker):
    """librdkafka's own broker, behind a proxy that hides open and aborted transactions."""

    abilities = Broker.abilities | {"outage"}

    def __init__(self, _folder: Path) -> None:
        path = next(file for file in files("confluent-kafka") if file.name.startswith("librdkafka"))
        self.library = ctypes.CDLL(str(path.locate()))
        settings = self.call("conf_new", returns=ctypes.c_void_p)
        self.call("conf_set", settings, b"log_level", b"0", None, 0)
        self.handle = self.call("new", 0, settings, None, 0, returns=ctypes.c_void_p)
        self.cluster = self.call("mock_cluster_new", self.handle, 1, returns=ctypes.c_void_p)
        for kind, version in VERSIONS.items():
            self.call("mock_set_apiversion", self.cluster, kind, 0, version)
        self.proxy = Proxy(
            int(self.call("mock_cluster_bootstraps", self.cluster, returns=ctypes.c_char_p).split(b":")[1])
        )
        self.call("mock_broker_set_host_port", self.cluster, 1, b"127.0.0.1", self.proxy.port, returns=ctypes.c_bool)
        self.address = f"127.0.0.1:{self.proxy.port}"

    def call(self, name: str, *arguments: object, returns: type | None = None) -> object:
        function = getattr(self.library, f"rd_kafka_{name}")
        function.restype = returns or ctypes.c_int
        result = function(*arguments)
        assert returns or result == 0, f"{name} failed with {result}"
        return ctypes.c_void_p(result) if returns is ctypes.c_void_p else result

    def create(self, name: str, partitions: int) -> None:
        self.call("mock_topic_create", self.cluster, name.encode(), partitions, 1)

    def grow(self, name: str, partitions: int) -> None:
        """It can only make a topic anew, which for an empty one comes to the same."""
        assert not self.read(name)
        self.call("mock_topic_delete", self.cluster, name.encode())
        self.create(name, partitions)

    def delete_before(self, name: str, offset: int) -> None:
        self.call("mock_partition_delete_records", self.cluster, name.encode(), 0, ctypes.c_int64(offset))

    def outage(self, seconds: float) -> None:
        self.call("mock_broker_set_down", self.cluster, 1)
        time.sleep(seconds)
        self.call("mock_broker_set_up", self.cluster, 1)

    def close(self) -> None:
        self.proxy.close()
        self.call("mock_cluster_destroy", self.cluster, returns=ctypes.c_bool)


class Nisshi(Broker):
    """A real broker with a durable store. It has no transactions, and Debian's kcat cannot greet it."""

    abilities = frozenset({"outage", "tls"})

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.address, self.process = f"127.0.0.1:{self.port}", None
        self.restart()

    def restart(self, *flags: object) -> None:
        self.close()
        urls = [f"--{name}=tcp://{self.address}" for name in ("listener-url", "advertised-listener-url")]
        command = ["nisshi", "broker", *urls, "--storage-engine=sqlite://nisshi.db", *map(str, flags)]
        with (self.folder / "nisshi.log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        wait_until(lambda: accepts(self.port))

    def outage(self, seconds: float) -> None:
        self.close()
        time.sleep(seconds)
        self.restart()

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


AVAILABLE = [Mock] + [Nisshi] * bool(shutil.which("nisshi")) + [Broker] * ("KAFKA_BROKERS" in os.environ)
