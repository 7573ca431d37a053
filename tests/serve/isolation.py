"""A proxy that gives librdkafka's mock broker what it lacks: `read_committed`, and offsets by time.

The mock writes the markers of transactions, but shows their records at once, aborted or not. This keeps track
of them, amends its answers as Kafka's protocol says, and aborts what a producer's predecessor has left open.
"""

import socket
import struct
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

PRODUCE, FETCH, LIST_OFFSETS, INIT_PRODUCER_ID, END_TRANSACTION = 0, 1, 2, 22, 26
# The last versions with fixed layouts.
VERSIONS = {PRODUCE: 7, FETCH: 10, LIST_OFFSETS: 2, INIT_PRODUCER_ID: 1, END_TRANSACTION: 1}
Partition = tuple[bytes, int]


class Reader:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, layout: str) -> tuple:
        self.at += struct.calcsize(">" + layout)
        return struct.unpack_from(">" + layout, self.data, self.at - struct.calcsize(">" + layout))

    def sized(self, length: str = "h") -> bytes:
        return self.take(f"{max(0, *self.take(length))}s")[0]

    def partitions(self) -> Iterator[Partition]:
        for _ in range(*self.take("i")):
            topic = self.sized()
            yield from ((topic, *self.take("i")) for _ in range(*self.take("i")))


@dataclass
class Transaction:
    producer: tuple[int, int] = (0, 0)
    batches: list[tuple[Partition, int]] = field(default_factory=list)


def receive(connection: socket.socket) -> bytes:
    (length,) = struct.unpack(">i", connection.recv(4, socket.MSG_WAITALL))
    return struct.unpack(f"{length}s", connection.recv(length, socket.MSG_WAITALL))[0]


def send(connection: socket.socket, message: bytes) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(struct.pack(">i", len(message)) + message)


class Proxy:
    def __init__(self, broker_port: int) -> None:
        self.broker, self.listener = ("127.0.0.1", broker_port), socket.create_server(("127.0.0.1", 0))
        self.port, self.lock = self.listener.getsockname()[1], threading.Lock()
        self.open, self.aborted, self.times = defaultdict(Transaction), {}, defaultdict(list)
        threading.Thread(target=self.accept, daemon=True).start()

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)

    def accept(self) -> None:
        with self.listener, suppress(OSError):
            while True:
                threading.Thread(target=self.relay, args=[self.listener.accept()[0]], daemon=True).start()

    def relay(self, client: socket.socket) -> None:
        with client, suppress(OSError, struct.error), socket.create_connection(self.broker) as broker:
            while True:
                send(client, self.answer(receive(client), broker))

    def answer(self, message: bytes, broker: socket.socket) -> bytes:
        def ask(question: bytes = message) -> Reader:
            send(broker, question)
            return Reader(receive(broker), 4)

        request = Reader(message)
        kind, _, _ = request.take("hhi")
        request.sized()
        if kind in (FETCH, LIST_OFFSETS):
            answer = ask()
            with self.lock:
                amended = (self.amend_records if kind == FETCH else self.amend_offsets)(request, answer)
            # The mock thinks that it had something to give, so it has not waited.
            time.sleep(0.01 * (len(amended) < len(answer.data)))
            return amended
        if kind not in VERSIONS:
            return ask().data
        with self.lock:
            name = request.sized()
            if kind == INIT_PRODUCER_ID and name in self.open:
                ask(
                    struct.pack(
                        f">hhihh{len(name)}sqh?",
                        END_TRANSACTION,
                        1,
                        0,
                        0,
                        len(name),
                        name,
                        *self.open[name].producer,
                        False,
                    )
                )
            answer = ask()
            if kind == PRODUCE:
                self.note_batches(name, request, answer)
            elif (ended := self.open.pop(name, None)) and not (kind == END_TRANSACTION and request.take("qh?")[2]):
                self.aborted |= dict.fromkeys(ended.batches, ended.producer[0])
            return answer.data

    def note_batches(self, name: bytes, request: Reader, answer: Reader) -> None:
        request.take("hi")
        for partition, _ in zip(request.partitions(), answer.partitions(), strict=True):
            (latest, *producer), (error, offset, _, _) = Reader(request.sized("i"), 35).take("qqh"), answer.take("hqqq")
            self.times[partition] += [] if error else [(latest, offset)]
            if name and not error:
                self.open[name].producer = tuple(producer)
                self.open[name].batches.append((partition, offset))

    def stable_end(self, partition: Partition, end: int) -> int:
        return min([end] + [offset for it in self.open.values() for own, offset in it.batches if own == partition])

    def amend_offsets(self, request: Reader, answer: Reader) -> bytes:
        (_, is_committed), amended = request.take("i?"), bytearray(answer.data)
        answer.take("i")
        for partition, _ in zip(request.partitions(), answer.partitions(), strict=True):
            (wanted,), (_, _, offset) = request.take("q"), answer.take("hqq")
            if wanted >= 0:
                offset = next((first for latest, first in self.times[partition] if latest >= wanted), -1)
            struct.pack_into(
                ">q", amended, answer.at - 8, self.stable_end(partition, offset) if is_committed else offset
            )
        return amended

    def amend_records(self, request: Reader, answer: Reader) -> bytes:
        if not request.take("iiii?")[4]:
            return answer.data
        amended, copied = bytearray(), 0
        answer.take("ihi")
        for partition in answer.partitions():
            amended += answer.data[copied : answer.at]
            # The mock gives one batch at a time.
            (error, end, _, start, _), batch, copied = answer.take("hqqqi"), answer.sized("i"), answer.at
            stable, offset = self.stable_end(partition, end), Reader(batch).take("q")[0] if batch else -1
            producer, batch = self.aborted.get((partition, offset)), batch if offset < stable else b""
            aborted = struct.pack(">i", 0) if producer is None else struct.pack(">iqq", 1, producer, offset)
            amended += struct.pack(">hqqq", error, end, stable, start) + aborted + struct.pack(">i", len(batch)) + batch
        return amended + answer.data[copied:]
