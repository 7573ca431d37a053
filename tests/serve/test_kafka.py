"""The service on Kafka."""

import json
import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient, ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from brokers import Broker
from lab import BEARER, Service, counts, free_port, millis, now, view, wait_until
from traffic import Traffic, identity

Make = Callable[..., Service]
KILLS = int(os.environ.get("KILLS", "8"))


def produce(broker: Broker, topic: str, records: list, partition: int = 0, **settings: object) -> None:
    producer = broker.producer(**settings)
    for record in records:
        producer.produce(topic, json.dumps(record) if isinstance(record, dict) else record, partition=partition)
    assert producer.flush(30) == 0


def published(broker: Broker, topic: str) -> dict[tuple, dict]:
    """The revisions in a topic, which must have each once, and each board's in order under one key."""
    by_key = defaultdict(list)
    for message in broker.read(topic):
        by_key[message.key()].append(json.loads(message.value()))
    for key, boards in by_key.items():
        assert [identity(board) for board in boards] == [(*json.loads(key), n + 1) for n in range(len(boards))]
    return {identity(board): board for boards in by_key.values() for board in boards}


@pytest.mark.needs("outage")
def test_each_view_counts_once_through_kills_and_a_broker_outage(make: Make, broker: Broker) -> None:
    topic, output, rejects = broker.topic(4), broker.topic(3), broker.topic(1)
    publishes = "transactions" in broker.abilities
    topics = {"topic": topic} | ({"output_topic": output, "rejects_topic": rejects} if publishes else {})
    service = make(kafka=broker.address, window=["1h/1m", "1s"], lateness="3m", idle="1s", **topics).start()
    chance = random.Random(2)
    produce(broker, topic, ["not JSON", None, '{"videoId":\n"a"}'], partition=1)
    with Traffic(service) as traffic:
        for step in ["committed:3", "synced:3"] + ["kafka-committed:2", "kafka-sent:2"] * publishes:
            service.kill()
            service.launch({"TIDEWHEEL_CRASH_AT": step})
            assert service.process.wait(60) == -signal.SIGKILL
        for _ in range(KILLS):
            service.launch()
            time.sleep(chance.random() * 2)
            service.kill()
        service.start()
        outage = threading.Thread(target=broker.outage, args=[8])
        outage.start()
        wait_until(lambda: service.board()["stale"])
        outage.join()
        wait_until(lambda: not service.board()["stale"])
        service.settle()
    traffic.check(service)
    if not publishes:
        return
    revisions = wait_until(lambda: (all := published(broker, output)).keys() >= traffic.seen.keys() and all)
    assert all(revisions[key] == board for key, board in traffic.seen.items())
    found = [json.loads(message.value()) for message in broker.read(rejects)]
    assert [(it["reason"], it["partition"], it["position"], it["record"]) for it in found] == [
        ("invalid", 1, 0, "not JSON"),
        ("invalid", 1, 2, '{"videoId":\n"a"}'),
    ]


@pytest.mark.needs("kcat")
def test_kcat_produces_and_consumes(make: Make, broker: Broker) -> None:
    topic, output = broker.topic(2), broker.topic(1)
    service = make(kafka=broker.address, topic=topic, output_topic=output, by="none", lateness="1m").start()
    codecs = ["none", "gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        lines = "\n".join([json.dumps(view(codec))] * 100)
        subprocess.run(
            ["kcat", "-P", "-b", broker.address, "-t", topic, "-z", codec], input=lines, text=True, check=True
        )
    board = service.await_counts(dict.fromkeys(codecs, 100))
    del board["stale"]
    consume = ["kcat", "-C", "-b", broker.address, "-t", output, "-e", "-q", "-X", "isolation.level=read_committed"]
    wait_until(lambda: board in map(json.loads, subprocess.check_output(consume, timeout=30).splitlines()))


def test_a_viral_video_that_is_posted_is_spread_over_the_partitions(make: Make, broker: Broker) -> None:
    topic = broker.topic(8)
    service = make(kafka=broker.address, topic=topic, lateness="1m").start()
    assert service.post([view("viral", eventId=number) for number in range(4000)]).json()["accepted"] == 4000
    loads = Counter(message.partition() for message in broker.read(topic))
    assert len(loads) == 8 and max(loads.values()) < 700
    service.await_counts({"viral": 4000})


@pytest.mark.parametrize("processes", [1, 2])
def test_on_128_partitions_silent_and_slow_ones_do_no_harm_and_the_last_window_closes(
    make: Make, broker: Broker, processes: int
) -> None:
    topic, sent = broker.topic(128), Counter()
    flags = {"window": ["1h/1m", "1s"], "idle": "3s", "lateness": "1s", "out_of_order": "1s", "processes": processes}
    service, producer = make(kafka=broker.address, topic=topic, **flags).start(), broker.producer()

    def send(video: str, partition: int, age: float) -> None:
        producer.produce(topic, json.dumps(view(video, age)), partition=partition)
        sent[video] += 1

    # Partitions from 100 on are silent, and partition 7 is far more behind than the lateness allows for.
    began = time.monotonic()
    while time.monotonic() < began + 8 or len(counts(service.board())) < 2:
        assert time.monotonic() < began + 60
        for partition in range(100):
            send("slow" if partition == 7 else "busy", partition, 6 if partition == 7 else 0)
        assert producer.flush(30) == 0
        time.sleep(0.2)
    last = now() // 1000 * 1000 + 1000
    wait_until(lambda: service.get("/trending", window="1s", end=last).json().get("completeness") == "final")
    assert counts(service.board()) == sent
    assert len(service.metrics("watermark_lag_seconds")) == 128 // processes
    assert all(service.metrics("partition_idle"))


@pytest.mark.needs("outage")
def test_time_stands_still_while_the_broker_is_out_of_reach(make: Make, broker: Broker) -> None:
    topic = broker.topic(2)
    service = make(kafka=broker.address, topic=topic, idle="3s", lateness="1s").start()
    produce(broker, topic, [view("a")])
    service.await_counts({"a": 1})
    held_up = view("held up")
    broker.outage(9)
    produce(broker, topic, [held_up], partition=1)
    service.await_counts({"a": 1, "held up": 1})


def test_a_steady_upstream_delay_makes_nothing_late(make: Make, broker: Broker) -> None:
    topic = broker.topic(2)
    service = make(kafka=broker.address, topic=topic, idle="500ms", lateness="1s").start()
    for burst in range(1, 4):
        produce(broker, topic, [view("a", 600)] * 2, partition=burst % 2)
        board = service.await_counts({"a": 2 * burst})
    assert not board["stale"] and millis(board["asOf"]) < now() - 500_000


@pytest.mark.needs("growth")
def test_partitions_that_are_added_are_read_from_their_start(make: Make, broker: Broker) -> None:
    topic = broker.topic(1)
    service = make(kafka=broker.address, topic=topic, start="latest", lateness="1m", processes=2).start()
    service.stop()
    broker.grow(topic, 2)
    service.start()
    broker.grow(topic, 5)
    for partition in range(5):
        produce(broker, topic, [view("a")], partition)
    service.await_counts({"a": 5})
    assert "will start again" not in service.logs()
    service.kill()
    produce(broker, topic, [view("a")], 4)
    service.start().await_counts({"a": 6})


def test_a_new_job_can_start_at_the_end_and_keeps_that_place(make: Make, broker: Broker) -> None:
    topic = broker.topic(1)
    produce(broker, topic, [view("before")])
    service = make(kafka=broker.address, topic=topic, start="latest", lateness="1m").start()
    service.kill()
    produce(broker, topic, [view("after")])
    service.start().await_counts({"after": 1})


def test_a_job_that_starts_at_the_end_takes_no_post_until_it_has_settled_that(make: Make, broker: Broker) -> None:
    service = make(kafka=broker.address, topic=broker.topic(1), start="latest", lateness="1m")
    (service.folder / "secret").write_text("a secret of the cluster")
    service.launch(peers=f"127.0.0.1:{free_port()},127.0.0.1:{free_port()}", process=0, secret_file="secret")
    wait_until(lambda: service.get("/healthz"))
    assert service.post(view("early")).status_code == 503
    service.kill()
    assert service.start().post(view("a")).status_code == 202
    service.await_counts({"a": 1})


def test_a_new_job_can_start_at_a_time(make: Make, broker: Broker) -> None:
    topic = broker.topic(2)
    produce(broker, topic, [view("before")])
    time.sleep(0.1)
    start = datetime.now(UTC).isoformat()
    time.sleep(0.1)
    produce(broker, topic, [view("after")])
    make(kafka=broker.address, topic=topic, start=start).start().await_counts({"after": 1})


@pytest.mark.needs("transactions")
def test_only_committed_records_count_and_an_open_transaction_holds_time(make: Make, broker: Broker) -> None:
    topic = broker.topic(1)
    service = make(kafka=broker.address, topic=topic, lateness="1s", idle="1s").start()
    producer = broker.producer(transactional_id=topic)
    producer.init_transactions(30)
    for video, pause in (("first", 0), ("aborted", 0), ("slow", 6)):
        producer.begin_transaction()
        producer.produce(topic, json.dumps(view(video)))
        producer.flush(30)
        time.sleep(pause)
        producer.abort_transaction(30) if video == "aborted" else producer.commit_transaction(30)
    service.await_counts({"first": 1, "slow": 1})


@pytest.mark.needs("retention")
def test_offsets_lost_to_retention_are_an_error(make: Make, broker: Broker) -> None:
    topic = broker.topic(1)
    service = make(kafka=broker.address, topic=topic, lateness="1m").start()
    service.stop()
    for video in ("lost", "kept"):
        produce(broker, topic, [view(video)])
    broker.delete_before(topic, 1)
    assert f"partition 0 of the topic {topic} does not have offset 0" in service.refusal()
    service.start(kafka_option="auto.offset.reset=earliest").await_counts({"kept": 1})


@pytest.mark.needs("transactions")
def test_an_output_topic_can_join_a_job_on_the_embedded_log(make: Make, broker: Broker) -> None:
    service, output = make(window="365d", by="none").start(), broker.topic(1)
    service.stop()
    service.start(kafka=broker.address, output_topic=output).post(view("a"))
    assert [counts(board) for board in wait_until(lambda: published(broker, output)).values()] == [{"a": 1}]


def test_wrong_settings_are_named_and_passwords_are_not(make: Make, tmp_path: Path) -> None:
    nobody = f"127.0.0.1:{free_port()}"
    (tmp_path / "c.toml").write_text('[kafka-option]\nsasl.pasword = "hunter2"\n')
    service = make(kafka=nobody, topic="t")
    assert "sasl.pasword" in service.refusal(2, config="c.toml", kafka_option="client.id=x")
    assert "tidewheel's own" in service.refusal(2, kafka_option="acks=0")
    assert "NAME=VALUE" in service.refusal(2, kafka_option="hunter2")
    assert "must differ" in service.refusal(2, output_topic="t")
    assert "needs --kafka" in service.refusal(2, kafka=None)
    sasl = ["security.protocol=SASL_SSL", "sasl.mechanism=SCRAM-SHA-512", "sasl.username=u", "sasl.password=hunter2"]
    refusal = service.refusal(kafka_option=sasl)
    assert f"Kafka at {nobody}" in refusal and "Connection refused" in refusal
    assert "hunter2" not in service.logs()


@pytest.mark.needs("tls")
def test_tls_and_sasl(make: Make, broker: Broker, tmp_path: Path) -> None:
    topic, admin = broker.topic(1), AdminClient(broker.config())
    user = UserScramCredentialUpsertion("u", ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 8192), b"hunter2")
    admin.alter_user_scram_credentials([user])["u"].result(30)
    certificate = (
        "req -x509 -newkey rsa:2048 -nodes -keyout k.pem -out c.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(["openssl", *certificate.split()], cwd=tmp_path, check=True, capture_output=True)
    broker.restart("--cert=c.pem", "--key=k.pem", "--authentication")
    sasl = ["security.protocol=SASL_SSL", "sasl.mechanism=SCRAM-SHA-512", "sasl.username=u", "sasl.password=hunter2"]
    service = make(kafka=broker.address, topic=topic, lateness="1m")
    assert "certificate verify failed" in service.refusal(kafka_option=sasl)
    service.start(kafka_option=[*sasl, "ssl.ca.location=c.pem"]).post(view("a"))
    service.await_counts({"a": 1})
    assert "hunter2" not in service.logs() + service.get("/admin/status", BEARER).text


def test_records_dated_ahead_do_not_hurry_a_backlog(make: Make, broker: Broker) -> None:
    topic, producer, sent = broker.topic(1), broker.producer(), now() - 600_000
    for record in (view("ahead", 300), view("ahead", 300), view("a", 600)):
        producer.produce(topic, json.dumps(record), timestamp=sent)
    assert producer.flush(30) == 0
    make(kafka=broker.address, topic=topic).start().await_counts({"a": 1})


@pytest.mark.needs("outage")
def test_it_stops_and_starts_while_the_broker_is_down(make: Make, broker: Broker) -> None:
    service = make(kafka=broker.address, topic=broker.topic(2), lateness="1m", window="365d").start()
    service.post(view("a"))
    board = service.await_counts({"a": 1})
    outage = threading.Thread(target=broker.outage, args=[14])
    outage.start()
    wait_until(lambda: "cannot reach the topic" in service.logs())
    service.stop()
    service.launch()
    assert wait_until(service.board) == board | {"stale": True}
    outage.join()
    wait_until(lambda: not service.board()["stale"])


def test_on_a_quiet_topic_one_view_after_a_stop_shows_soon_and_one_wild_timestamp_moves_nothing(
    make: Make, broker: Broker
) -> None:
    topic = broker.topic(4)
    service = make(kafka=broker.address, topic=topic, lateness="30s").start()
    produce(broker, topic, [view("a", 600), view("a", 600), view("wild")])
    assert millis(service.await_counts({"a": 2})["asOf"]) < now() - 500_000
    produce(broker, topic, [view("a", 599)], partition=1)
    service.await_counts({"a": 3})
    for partition in (2, 3):
        produce(broker, topic, [view("b")], partition)
    service.await_counts({"a": 3, "b": 2, "wild": 1})
    service.stop()
    time.sleep(8)
    service.start().post(view("c"))
    service.await_counts({"a": 3, "b": 2, "c": 1, "wild": 1})
    assert service.metrics("boards_lag_seconds")[0] < 6
