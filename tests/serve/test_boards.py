"""Reading boards: once, by revision, and as a stream."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from lab import Service, counts, millis, problem, view, wait_until

Make = Callable[..., Service]


def test_a_board_is_picked_by_window_and_scope_and_cut_to_k(make: Make) -> None:
    service = make(window=["1h/1m", "1d/1h", "day"], by=["region", "category"], lateness="1m").start()
    service.post([view("a", region="us", category="Music", delta=3), view("b", region="US", delta=2), view("c")])
    service.await_counts({"a": 3, "b": 2, "c": 1})
    names = {"1h": "1h/1m", "60m": "1h/1m", "1h/1m": "1h/1m", "24h": "1d/1h", "day": "day", "": "1h/1m"}
    assert {name: service.board(window=name)["window"] for name in names} == names
    assert counts(service.board(region="us", category="", k=1)) == {"a": 3}
    assert service.board(category="MUSIC")["category"] == "music"
    nowhere = service.board(region="FR")
    assert (nowhere["entries"], nowhere["revision"], nowhere["stale"]) == ([], 0, False)
    assert counts(service.get("/api/v1/videos/top", country="US").json()) == {"a": 3, "b": 2}

    assert "the windows are 1h/1m, 1d/1h, day" in problem(service.get("/trending", window="2h"), 400)
    assert "--by" in problem(service.get("/trending", region="US", category="music"), 404)
    for name, value in (("k", 0), ("k", "many"), ("end", "noon"), ("revision", -1)):
        assert problem(service.get("/trending", **{name: value}), 400).startswith(name)
    problem(service.get("/nothing"), 404)
    wrong_method = service.post("", path="/trending")
    assert problem(wrong_method, 405) and "GET" in wrong_method.headers["allow"]


def test_windows_close_without_traffic_and_an_empty_one_is_not_an_older_one(make: Make) -> None:
    service = make(window="1s").start()
    record = view("a")
    service.post(record)
    end = record["eventTime"] // 1000 * 1000 + 1000
    final = wait_until(
        lambda: (board := service.get("/trending", end=end).json()).get("completeness") == "final" and board
    )
    assert counts(final) == {"a": 1}
    newest = service.board()
    assert (newest["entries"], newest["revision"]) == ([], 0) and millis(newest["windowEnd"]) > end
    assert service.board(end=final["windowEnd"].replace("Z", " 00:00")) == final
    assert service.board(end=end, region="JP")["asOf"] == final["asOf"]
    assert "the next ends at" in problem(service.get("/trending", end=end + 1), 404)
    assert "still to come" in problem(service.get("/trending", end=end + 3_600_000), 404)
    assert "only to revision" in problem(service.get("/trending", end=end, revision=9), 404)


def test_what_is_no_longer_kept_is_gone_and_the_rest_outlives_a_restart(make: Make) -> None:
    service = make(window=["1s", "365d"], keep_revisions="3s", keep_boards="1s").start()
    service.post(view("a"))
    year, second = service.await_counts({"a": 1}, window="365d"), service.board(window="1s")
    service.post(view("a"))
    service.await_counts({"a": 2}, window="365d")
    assert service.board(window="365d", revision=1) == year
    wait_until(lambda: service.get("/trending", window="365d", revision=1).status_code == 410)
    wait_until(lambda: service.get("/trending", window="1s", end=second["windowEnd"]).status_code == 410)
    kept = service.board(window="365d")
    wait_until(lambda: min(service.metrics("checkpoint_number")) > 45)
    service.kill()
    assert service.start().board(window="365d") == kept


def test_an_answer_is_built_once_and_can_be_cached(make: Make) -> None:
    service = make(refresh="1h", window="1d", checkpoint_every="1h").start()
    wait_until(lambda: service.get("/api/v1/boards").json()["asOf"])
    built, checkpoint = service.metrics("answers_built_total")[0], service.metrics("checkpoint_number")[0]
    with ThreadPoolExecutor(20) as readers:
        answers = list(readers.map(lambda _: service.get("/trending", k=7), range(100)))
    assert service.metrics("answers_built_total")[0] - built <= 1 + service.metrics("checkpoint_number")[0] - checkpoint
    tag = answers[-1].headers["etag"]
    assert answers[-1].headers["cache-control"] == "public, max-age=10, stale-while-revalidate=5"
    unchanged = service.get("/trending", {"If-None-Match": f'"other", W/{tag}'}, k=7)
    assert (unchanged.status_code, unchanged.headers["etag"], unchanged.content) == (304, tag, b"")
    assert service.get("/trending", {"If-None-Match": tag}, k=7, region="US").status_code == 200


def test_titles_come_from_the_catalog_as_it_changes(make: Make, tmp_path: Path) -> None:
    catalog = tmp_path / "catalog.csv"
    catalog.write_text('\ufefftitle,videoId\r\n"One, ""two""",a\r\n')
    service = make(catalog=catalog).start()
    service.post([view("a", delta=2), view("é")])
    service.await_counts({"a": 2, "é": 1})

    def titles() -> list:
        return [entry["title"] for entry in service.get("/api/v1/videos/top").json()["entries"]]

    assert titles() == ['One, "two"', None]
    catalog.write_text("videoId,title\na,Ünï\né,Bee\n", encoding="utf-16")
    wait_until(lambda: titles() == ["Ünï", "Bee"])
    catalog.write_text('videoId,title\na,"Open\né,Bee\n')
    wait_until(lambda: "line 2: title is not UTF-8 text with valid quotes" in service.logs())
    catalog.write_text("videoId,name\na,x\n")
    wait_until(lambda: "needs the columns videoId and title" in service.logs())
    assert titles() == ["Ünï", "Bee"]
    catalog.write_text("All videos\n\nVideo ID;Title\na;1,5\n;\ne\u0301;NULL\n")
    wait_until(lambda: titles() == ["1,5", "NULL"])
    catalog.write_text("videoId,name\na,x\n")
    service.stop()
    assert "needs the columns videoId and title" in service.refusal(state="new")
    service.start()
    assert titles() == [None, None]
    catalog.write_text("videoId,title\na,Back\n")
    wait_until(lambda: titles() == ["Back", None])


def test_a_stream_has_each_revision_once_and_resumes_after_a_crash(make: Make) -> None:
    service = make(window="365d").start()
    events, seen = service.events(), []
    for count in range(1, 5):
        service.post(view("a"))
        seen.append(next(events))
        assert (seen[-1][1]["revision"], counts(seen[-1][1])) == (count, {"a": count})
    service.kill()
    service.start()
    assert list(islice(service.events({"Last-Event-ID": seen[0][0]}), 3)) == seen[1:]
    fresh = service.events()
    assert next(fresh)[1] == seen[-1][1]
    service.post(view("a"))
    assert next(fresh)[1]["revision"] == 5
    problem(service.get("/trending/stream", {"Last-Event-ID": "nonsense"}), 400)
