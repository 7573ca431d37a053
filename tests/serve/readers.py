"""Reads the stores as their users would, and holds them to revisions and to the model."""

import json
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import psycopg
import redis

from lab import millis, pairs
from model import by_hour
from servers import ClickHouse, Postgres, Redis

COLUMNS = "series, extract(epoch FROM window_end)::bigint * 1000, region, category, revision"


def key_of(revision: dict) -> tuple:
    return (
        revision["window"],
        millis(revision["windowEnd"]),
        revision["region"],
        revision["category"],
        revision["revision"],
    )


def redis_boards(server: Redis, prefix: str = "") -> dict[str, dict]:
    """Each key's revision. It fails on a set that is not that revision's."""
    keys, commands = (
        sorted({key.removesuffix(":json") for key in server.client.keys(f"{prefix}views:top:*")}),
        server.client.pipeline(),
    )
    for key in keys:
        commands.zrevrange(key, 0, -1, withscores=True).get(f"{key}:json")
    answers, boards = commands.execute(), {}
    for key, members, text in zip(keys, answers[::2], answers[1::2], strict=True):
        assert dict(members) == (dict(pairs(json.loads(text))) if text else {}), key
        boards |= {key.removeprefix(prefix): json.loads(text)} if text else {}
    return boards


def as_keys(revisions: list[dict]) -> dict[str, dict]:
    def key(revision: dict) -> str:
        size = revision["window"].split("/")[0]
        scope = [f":{name}:{revision[name].replace(':', '%3A')}" for name in ("region", "category") if revision[name]]
        return f"views:top:{'24h' if size == '1d' else size}{''.join(scope)}"

    return {key(revision): revision for revision in revisions if revision["entries"]}


def postgres_boards(server: Postgres, table: str = "leaderboard") -> dict[tuple, list]:
    boards = {}
    for *key, rank, video, views in server.rows(f"SELECT {COLUMNS}, rank, video_id, views FROM {table} ORDER BY rank"):
        boards.setdefault(tuple(key), []).append((video, views))
        assert rank == len(boards[tuple(key)])
    return boards


def as_rows(revisions: list[dict]) -> dict[tuple, list]:
    return {key_of(revision): pairs(revision) for revision in revisions if revision["entries"]}


def clickhouse_sums(server: ClickHouse) -> list[dict]:
    query = "SELECT {0}, video_id, region, category, sum(views) FROM {1} GROUP BY {0}, video_id, region, category"
    levels = {"toInt64(hour) * 1000": "video_views", "month": "video_views_month", "year": "video_views_year"}
    return [{row[:-1]: row[-1] for row in server.rows(query.format(*level))} for level in levels.items()]


def as_sums(views: list[tuple]) -> list[dict]:
    hours, months, years = by_hour(views), Counter(), Counter()
    for (hour, *cell), count in hours.items():
        day = datetime.fromtimestamp(hour / 1000, UTC)
        months[f"{day:%Y-%m}-01", *cell] += count
        years[f"{day:%Y}-01-01", *cell] += count
    return [{key: count for key, count in level.items() if count} for level in (hours, months, years)]


class Watching:
    """Reads Redis and PostgreSQL over and over while the block runs, and keeps each board that it saw."""

    def __init__(self, cache: Redis, database: Postgres) -> None:
        self.seen, self.failures, self.is_over = [], [], threading.Event()
        readers = [lambda: as_rows(list(redis_boards(cache).values())), lambda: postgres_boards(database, "trending")]
        self.threads = [threading.Thread(target=self.watch, args=[read], daemon=True) for read in readers]

    def watch(self, read: Callable[[], dict]) -> None:
        while not self.is_over.wait(0.03):
            try:
                with suppress(redis.RedisError, psycopg.Error):
                    self.seen += read().items()
            except Exception as error:
                self.failures.append(error)

    def __enter__(self) -> Watching:
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.is_over.set()
        for thread in self.threads:
            thread.join()
        assert error[0] or not self.failures, self.failures
