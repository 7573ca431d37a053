"""Clients that post and read through failures, and remember what they were told."""

import random
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import requests

from lab import Service, view

POSTERS = 3


def identity(board: dict) -> tuple:
    return (board["window"], board["windowEnd"], board["region"], board["category"], board["revision"])


class Traffic:
    """Posts to one service, with retries, and reads from all, while the block runs."""

    def __init__(self, to: Service, *readable: Service) -> None:
        self.to, self.is_over, self.failures = to, threading.Event(), []
        self.acknowledged, self.seen, self.retries = [], {}, 0
        jobs = [lambda seed=seed: self.post(seed) for seed in range(POSTERS)]
        jobs += [lambda service=service: self.read(service) for service in (to, *readable)]
        self.threads = [threading.Thread(target=self.guarded, args=[job], daemon=True) for job in jobs]

    def __enter__(self) -> Traffic:
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.is_over.set()
        for thread in self.threads:
            thread.join(1 if error[0] else 60)
        assert error[0] or not (self.failures or any(thread.is_alive() for thread in self.threads)), self.failures

    def guarded(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            self.failures.append(error)

    def post(self, seed: int) -> None:
        chance, batches = random.Random(seed), 0
        while not self.is_over.wait(0.02):
            batches += 1
            batch = [view(f"v{chance.randrange(30)}", eventId=f"{seed}-{batches}-{n}", region="US") for n in range(20)]
            while not self.is_acknowledged(batch):
                self.retries += 1
                threading.Event().wait(0.02)
            self.acknowledged += batch
            # As if the answer had been lost.
            if chance.random() < 0.1:
                self.is_acknowledged(batch)

    def is_acknowledged(self, batch: list) -> bool:
        with suppress(requests.RequestException):
            answer = self.to.post(batch)
            assert answer.status_code in (429, 503) or answer.json() == {"accepted": 20, "late": 0, "rejected": []}
            return answer.status_code == 202
        return False

    def read(self, service: Service) -> None:
        while not self.is_over.wait(0.02):
            with suppress(requests.RequestException):
                for board in (service.board(window="1h"), service.board(window="1s", region="US")):
                    del board["stale"]
                    assert board["revision"] == 0 or self.seen.setdefault(identity(board), board) == board

    def check(self, service: Service) -> None:
        """Each acknowledged view has counted once, and each revision that was seen is still the same."""
        expected = Counter(record["videoId"] for record in self.acknowledged)
        service.await_counts(expected, window="1h")
        service.settle()
        service.await_counts(expected, window="1h")
        assert len(self.seen) > 10
        for (window, end, region, _, revision), board in self.seen.items():
            again = service.board(window=window, end=end, region=region, revision=revision)
            assert again == board | {"stale": again["stale"]}
