"""The limits on regions, categories and their pairs."""

import json
from collections.abc import Callable
from pathlib import Path

import pytest

from lab import Service, counts, problem, replay, view, wait_until

Make = Callable[..., Service]


def list_categories(service: Service) -> list[str]:
    return service.get("/api/v1/boards").json()["categories"]


def test_a_flood_of_categories_loses_no_view_and_blocks_no_other_kind_of_scope(make: Make) -> None:
    service = make(window=None, refresh="1s", lateness="1m").start()
    service.post(view("before", region="US", category="music"))
    for batch in range(2):
        flood = [view("flood", region="US", category=f"request-{batch}-{number}") for number in range(100_000)]
        answer = service.post(flood).json()
        assert (answer["accepted"], answer["refusedScopes"]["records"]) == (100_000, 100_000 if batch else 99_001)
        assert "--max-categories" in answer["refusedScopes"]["reason"]
    others = [view("plain"), view("after", region="JP", category="music")]
    assert service.post(others).json() == {"accepted": 2, "late": 0, "rejected": []}

    service.await_counts({"flood": 200_000, "after": 1, "before": 1, "plain": 1})
    assert counts(service.board(region="US")) == {"flood": 200_000, "before": 1}
    assert counts(service.board(region="JP", category="music")) == {"after": 1}
    assert counts(service.board(category="request-0-998")) == {"flood": 1}
    assert "--max-categories" in problem(service.get("/trending", category="request-0-999"), 404)
    assert service.metrics("scopes") == [2, 1000, 1001]
    assert service.metrics("scope_refused_views_total") == [0, 199_001, 0]
    assert service.logs().count("new scopes are refused") == 1
    assert service.reconcile(**{"from": 0})["drift"]["counts"] == 0
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) < 1_000_000


@pytest.mark.parametrize("processes", [1, 2])
def test_scopes_are_admitted_in_order_checkpointed_and_freed(make: Make, processes: int) -> None:
    service = make(window="10s/1s", max_categories=3, max_pairs=1, processes=processes).start()
    service.post([view("a", region="US", category=name, sessionId="s", eventId=name) for name in "zyxcba"])
    service.await_counts({"a": 6})
    assert list_categories(service) == ["x", "y", "z"]
    assert counts(service.board(region="US", category="z")) == {"a": 1}
    assert "--max-pairs" in problem(service.get("/trending", region="US", category="y"), 404)
    assert [counts(service.board(region="US")), counts(service.board(category="y"))] == [{"a": 6}, {"a": 1}]

    service.stop()
    service.start(workers=1)
    assert service.post([view("b", category="new"), view("b", category="x")]).json()["refusedScopes"]["records"] == 1
    wait_until(lambda: counts(service.board()).get("b") == 2)
    assert counts(service.board(category="x"))["b"] == 1 and "new" not in list_categories(service)

    wait_until(lambda: service.metrics("scopes") == [0, 0, 0])
    service.post(view("c", category="new"))
    service.settle()
    service.await_counts({"c": 1}, category="new")


def test_a_list_of_allowed_labels_frees_the_others_and_holds_through_reconciliation(make: Make) -> None:
    service = make(max_categories=1, reconcile_every="0s").start()
    service.post([view("a", category="junk"), view("a", category="music")])
    service.await_counts({"a": 2})
    service.stop()
    service.start(allowed_categories="Music, pets", allowed_regions="us")
    records = [view("b", category="pets", region="US"), view("b", category="junk"), view("b", 30, region="DE")]
    refused = service.post(records).json()["refusedScopes"]
    assert refused["records"] == 2 and "--allowed-categories" in refused["reason"]
    service.reconcile(**{"from": 0})
    service.await_counts({"a": 2, "b": 3})
    assert counts(service.board(category="pets", region="US")) == {"b": 1}
    assert "--allowed-regions" in problem(service.get("/trending", region="DE"), 404)
    assert "--allowed-categories" in problem(service.get("/trending", category="junk"), 404)
    wait_until(lambda: service.reconcile(**{"from": 0}) and counts(service.board(category="music")) == {"a": 1})


def test_a_replay_fails_past_a_limit_and_leaves_out_what_is_not_allowed(tmp_path: Path) -> None:
    path = tmp_path / "views.jsonl"
    path.write_text("".join(json.dumps(view("a", region=name, category="c")) + "\n" for name in ("US", "DE", "JP")))
    assert "limit of 2 regions" in replay(path, code=1, max_regions=2)
    assert "--max-pairs" in replay(path, code=1, max_pairs=2)
    boards = replay(path, window="365d", by="region", emit="last", max_regions=1, allowed_regions="us,jp")
    assert {board["region"]: counts(board)["a"] for board in boards} == {None: 3, "US": 1, "JP": 1}
