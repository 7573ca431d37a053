"""The trending page, in Chromium."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from lab import TOKEN, Service, counts, view, wait_until

Make = Callable[..., Service]


def overflows(page: Page) -> bool:
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def stunt(page: Page, button: str) -> str:
    """Presses a button of the demo, and gives the title of the video that it is about."""
    before = page.locator("#stunt").inner_text()
    page.get_by_role("button", name=button).click()
    expect(page.locator("#stunt")).not_to_have_text(before)
    return re.search("“(.*)”", page.locator("#stunt").inner_text())[1]


def test_the_demo_moves_and_its_buttons_and_pickers_work(make: Make, page: Page) -> None:
    demo = make(bare=True, demo=True).start()
    page.goto(demo.url)
    expect(page.locator(".entry")).to_have_count(10)
    expect(page.locator(".entry .count").first).not_to_have_text(page.locator(".entry .count").first.inner_text())
    expect(page.locator("#state")).to_have_text("provisional")
    expect(page.locator(".entry .spark path").first).to_have_attribute("d", re.compile("L"))

    expect(page.locator(".entry .name").first).to_have_text(stunt(page, "Viral video"))
    expect(page.locator(".entry .move").first).to_have_text(re.compile("▲|new"))
    expect(page.locator("#changes .revised", has_text=stunt(page, "Late views")).first).to_contain_text("late data")
    expect(page.locator("#changes .revised", has_text=stunt(page, "Bot purge")).first).to_contain_text(
        re.compile("leaves|\u2212")
    )

    page.get_by_role("button", name="1 hour").click()
    page.get_by_label("Region").select_option("JP")
    page.get_by_label("Category").select_option("pets")
    expect(page.locator("h1")).to_have_text("Top pets videos in Japan")
    page.reload()
    expect(page.locator(".entry")).to_have_count(10)
    pets = demo.get("/api/v1/videos/top", window="1h", country="JP", category="pets", k=100).json()["entries"]
    assert set(page.locator(".entry .name").all_inner_texts()) <= {entry["title"] for entry in pets}

    for path, content in (("/", ".entry"), ("/operators", ".node")):
        page.goto(demo.url + path)
        expect(page.locator(content).first).to_be_visible()
        for width in (1920, 900, 360):
            page.set_viewport_size({"width": width, "height": 1000})
            assert not overflows(page), (path, width)
    expect(page.locator("#rejects")).to_contain_text("late")


def test_titles_and_ids_stay_text_and_the_state_shows_at_a_glance(make: Make, page: Page, tmp_path: Path) -> None:
    markup = "<img src=x onerror=alert(1)>"
    (tmp_path / "catalog.csv").write_text(f"videoId,title\na,<b>{'bold ' * 50}</b>\n")
    service = make(catalog="catalog.csv", window="1h/1s", refresh="1s", idle="2s").start()
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(service.url)
    expect(page.locator("#empty")).to_be_visible()
    expect(page.locator("#demo")).to_be_hidden()
    service.post([view("a", delta=2), view(markup, category=markup)])
    expect(page.locator(".entry .name")).to_have_text([f"<b>{'bold ' * 50}</b>", markup])
    page.get_by_label("Category").select_option(markup)
    expect(page.locator("h1")).to_have_text(f"Top {markup} videos")
    assert page.locator("main img, main b").count() == 0
    assert not overflows(page)

    page.locator("#windows .final").last.click()
    expect(page.locator("#state")).to_have_text("final")
    page.get_by_role("button", name="Back to live").click()
    expect(page.locator("#state")).to_have_text("provisional")
    service.stop()
    expect(page.locator("#state")).to_have_text("offline")
    (tmp_path / "secret").write_text("a secret of the cluster")
    service.launch(peers=f"127.0.0.1:{make().port},127.0.0.1:{make().port}", process=0, secret_file="secret")
    expect(page.locator("#state")).to_have_text("stale")
    expect(page.locator(".entry .name")).to_have_text([markup])


def test_a_player_on_another_origin_can_beat_and_read_but_not_post(make: Make, page: Page) -> None:
    demo, elsewhere = make(bare=True, demo=True, heartbeats="any").start(), make().start()
    page.goto(elsewhere.url + "/healthz")
    heartbeat = '{"sessionId":"s","videoId":"a","watchSeconds":0}'
    script = """async ([url, heartbeat, view]) => {
        const headers = { "Content-Type": "application/json" };
        const beat = await fetch(url + "/views/heartbeat", { method: "POST", headers, body: heartbeat });
        await fetch(url + "/view-events", { method: "POST", mode: "no-cors", body: JSON.stringify(view) });
        const status = await fetch(url + "/admin/status").catch(() => "blocked");
        return [(await beat.json()).counted, (await fetch(url + "/trending")).status, status];
    }"""
    assert page.evaluate(script, [demo.url, heartbeat, view("a")]) == [False, 200, "blocked"]
    assert demo.metrics("posted_records_total") == [0, 0]


def test_a_reconciliation_shows_on_both_pages(make: Make, page: Page) -> None:
    service = make(window="1m/1s", refresh="1s", reconcile_every="0s").start()
    service.post([view("live"), view("late", 20, delta=7)])
    page.goto(service.url)
    expect(page.locator(".entry .name")).to_have_text(["live"])
    service.reconcile()
    expect(page.locator(".entry .name")).to_have_text(["late", "live"])
    expect(page.locator("#changes")).to_contain_text("is reconciled")
    get_color = "name => getComputedStyle(document.querySelector(name)).color"
    assert page.evaluate(get_color, "#changes .reconciled") != page.evaluate(get_color, ".legend .final")
    page.goto(service.url + "/operators")
    page.get_by_label("token").fill(TOKEN)
    page.get_by_role("button", name="Open").click()
    expect(page.locator("#reconciliations td").nth(3)).to_have_text("7")
    expect(page.locator("#stores")).to_contain_text("archiveup")


def expect_names(page: Page, names: list[str]) -> None:
    expect(page.locator(".entry .name")).to_have_text(names)


def test_after_a_backfill_it_opens_on_the_live_board_and_reaches_past_ones(
    make: Make, page: Page, tmp_path: Path
) -> None:
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    history = [
        view(f"day-{age}") | {"eventTime": (today - timedelta(age, -hour * 3600)).isoformat()}
        for age in range(1, 11)
        for hour in range(22)
    ]
    (tmp_path / "history.jsonl").write_text("\n".join(map(json.dumps, history)))
    service = make(backfill="history.jsonl", window=["1h/1m", "1d", "month"], refresh="1s").start()
    service.post(view("live"))
    service.reconcile()
    service.await_counts({"live": 1})
    observer = """window.seen = new Set();
        new MutationObserver(() => document.querySelectorAll(".name, #state").forEach((it) => seen.add(it.textContent)))
            .observe(document, { childList: true, subtree: true });"""
    page.add_init_script(observer)
    page.goto(service.url)
    expect_names(page, ["live"])
    for _ in range(2):
        service.settle()
    assert set(page.evaluate("[...seen]")) <= {"live", "connecting", "provisional"}

    page.get_by_role("button", name="1 day").click()
    expect(page.locator("#date")).to_have_attribute("type", "date")
    expect(page.get_by_label("Next window")).to_be_disabled()
    page.get_by_label("Previous window").click()
    expect_names(page, ["day-1"])
    expect(page.locator("#state")).to_have_text("reconciled")
    expect(page.locator("#span")).to_contain_text("09:00:00 GMT+9")
    page.get_by_label("Date").fill(f"{today - timedelta(7):%Y-%m-%d}")
    expect_names(page, ["day-7"])
    page.get_by_label("Next window").click()
    expect_names(page, ["day-6"])
    assert f"end={today - timedelta(5):%Y-%m-%d}" in page.url
    page.reload()
    expect_names(page, ["day-6"])
    page.go_back()
    expect_names(page, ["day-7"])
    page.get_by_role("button", name="Back to live").click()
    expect_names(page, ["live"])


def test_an_address_shows_the_board_that_the_api_gives_for_it_or_why_there_is_none(make: Make, page: Page) -> None:
    service = make(window=["1m/1s", "1h/1m", "1d/1h"], refresh="1s", by="region").start()
    service.post([view("now", region="JP"), view("minutes", 600, delta=2), view("hours", 7200, delta=3)])
    service.reconcile()
    for query in ("", "window=1h", "window=24h", "window=1m", "country=jp", "window=1d/1h&region=JP"):
        page.goto(f"{service.url}/?{query}")
        expected = list(counts(service.get(f"/trending?{query}").json()))
        assert expected
        expect_names(page, expected)
    expect(page.get_by_label("Region")).to_have_value("JP")
    for query in ("window=2h", "category=music", "end=2020-01-01T00:00:00Z"):
        page.goto(f"{service.url}/?{query}")
        expect(page.locator("#notice")).to_contain_text(service.get(f"/trending?{query}").json()["detail"])
        expect_names(page, [])


def test_the_board_follows_a_silent_stream_a_catalog_edit_and_a_new_state(
    make: Make, page: Page, tmp_path: Path
) -> None:
    catalog, title = tmp_path / "catalog.csv", "A long title " * 12 + "to its end"
    catalog.write_text("videoId,title\na,Old\n")
    service = make(catalog=catalog, window="365d").start()
    page.route("**/trending/stream?*", lambda _: None)
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(service.url)
    service.post(view("a", delta=2, region="US"))
    expect_names(page, ["Old"])
    service.post(view("b"))
    expect_names(page, ["Old", "b"])
    catalog.write_text(f"videoId,title\na,{title}\n")
    expect_names(page, [title, "b"])
    assert page.locator(".entry .name").first.evaluate("it => it.scrollWidth <= it.clientWidth")

    service.stop()
    expect(page.locator("#state")).to_have_text("offline")
    page.get_by_label("Region").select_option("US")
    expect(page.locator("#notice")).to_contain_text("from before your choice")
    expect_names(page, [title, "b"])
    service.start(state="new").post(view("fresh", region="US"))
    expect_names(page, ["fresh"])
    expect(page.locator("#changes")).not_to_contain_text("long title")


def test_an_empty_window_becomes_final_and_a_tap_does_not_freeze_the_feed(make: Make, page: Page) -> None:
    service = make(window="2s", refresh="1s").start()
    page.goto(service.url)
    page.locator("#windows .provisional").last.click()
    assert "end=" in page.url
    expect(page.locator("#state")).to_have_text("final")
    expect(page.locator("#windows button").first).to_have_class("final")
    page.go_back()
    expect(page.locator("#state")).to_have_text("provisional")
    page.locator("#changes").tap()
    service.post(view("after-the-tap"))
    expect(page.locator("#changes")).to_contain_text("after-the-tap")


@pytest.mark.parametrize("query", ["window=1d", "window=1h&region=JP&category=pets"])
def test_each_demo_button_changes_the_board_however_large_its_counts(make: Make, page: Page, query: str) -> None:
    demo = make(bare=True, demo=True).start()
    pets = wait_until(lambda: len(entries := demo.board(category="pets")["entries"]) > 12 and entries)
    demo.post(
        [
            view(entry["videoId"], delta=1_000_000 + entry["rank"] * 1000, region="JP", category="pets")
            for entry in pets[:12]
        ]
    )
    page.goto(f"{demo.url}/?{query}")
    expect(page.locator(".entry .count").last).to_have_text(re.compile("1,0..,..."))
    expect(page.locator(".entry", has_text=stunt(page, "Late views"))).to_be_visible()
    leader = page.locator(".entry .name").first.inner_text()
    assert stunt(page, "Bot purge") == leader
    expect(page.locator(".entry .name").first).not_to_have_text(leader)
