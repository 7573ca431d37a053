"""The operators' page, in Chromium."""

import re
import signal
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Locator, Page, expect

from lab import TOKEN, Service, create_cluster, view, wait_until
from servers import Redis

Make = Callable[..., Service]


def sign_in(page: Page, service: Service) -> None:
    wait_until(lambda: service.get("/healthz"))
    page.goto(service.url + "/operators")
    page.get_by_label("token").fill(TOKEN)
    page.get_by_role("button", name="Open").click()
    expect(page.locator("#status")).to_be_visible()


def find_tile(page: Page, name: str) -> Locator:
    return page.locator("#tiles .card", has=page.get_by_text(name, exact=True)).locator("dd")


def test_the_operators_page_asks_for_the_token(make: Make, page: Page) -> None:
    service = make().start()
    service.post(view("old", 600))
    page.goto(service.url + "/operators")
    for token, outcome, text in (("wrong", "#notice", "That is not the token."), (TOKEN, "#state", "running")):
        expect(page.locator("#status")).to_be_hidden()
        page.locator("#token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator(outcome)).to_have_text(text)
    expect(page.locator("#graph")).to_contain_text("top_k")
    expect(page.locator("#partitions")).to_contain_text("the log")
    expect(page.locator("#rejects")).to_contain_text("had closed")
    expect(page.locator("#checkpoints tr")).to_have_count(4)
    assert TOKEN not in page.url


def test_posted_rejects_are_listed_and_counted_and_a_selection_survives(make: Make, page: Page) -> None:
    service = make().start()
    service.post([{"videoId": "a"}, view("future", -3 * 86400), view("old", 40 * 86400), view("old", 50 * 86400)])
    assert service.metrics("records_rejected_total")[3:] == [1, 1, 2]
    sign_in(page, service)
    expect(page.locator("#reject-counts")).to_have_text("1 invalid · 1 future · 2 too old · 0 late")
    expect(page.locator("#rejects td:nth-child(2)")).to_have_text(["too old", "too old", "future", "invalid"])

    page.get_by_text("eventTime is missing").select_text()
    service.post({})
    expect(page.locator("#reject-counts")).to_contain_text("2 invalid")
    assert page.evaluate("getSelection().toString()") == "eventTime is missing"
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#rejects tr")).to_have_count(5)

    service.kill()
    expect(page.locator("#notice")).to_contain_text(re.compile(r"These figures are from \d\d:\d\d:\d\d GMT\+9"))
    expect(page.locator("#status")).to_have_css("opacity", "0.7")


def test_every_process_shows_the_figures_of_the_cluster_also_with_a_peer_down(
    make: Make, page: Page, tmp_path: Path
) -> None:
    first, second = create_cluster(make, tmp_path, 2, lateness="1m")
    second.launch()
    first.start()
    records = [view("a", eventId=number) for number in range(985)]
    first.post(records + records[:10] + [view("late", 600)] * 5 + [{}])
    for number, member in reversed(list(enumerate((first, second)))):
        sign_in(page, member)
        expect(page.locator("#process")).to_contain_text(f"Process {number} of 2")
        expect(find_tile(page, "Duplicates")).to_have_text("1.0%")
        expect(find_tile(page, "Invalid")).to_have_text("1")
        expect(page.locator("#stores")).to_contain_text("archiveup")
        expect(page.locator("#partitions")).to_contain_text("the log")

    second.kill()
    expect(page.locator("#state")).to_have_text("stopped")
    first.post([view("waiting")] * 1000)
    expect(page.locator("#members tr").nth(1)).to_contain_text("down")
    expect(page.locator("#partitions")).to_contain_text("behind")
    expect(find_tile(page, "Backlog")).to_contain_text("kB")
    expect(find_tile(page, "Late")).to_have_text("5")

    (tmp_path / "wrong").write_text("the secret of another cluster")
    second.launch(secret_file="wrong")
    expect(page.locator("#notice")).to_contain_text("another secret")
    expect(page.locator("#members tr").nth(1)).to_contain_text("has another secret")


def test_a_store_that_hangs_or_is_down_shows_in_the_header_and_in_its_row(
    start: Callable, make: Make, page: Page
) -> None:
    redis = start(Redis)
    sign_in(page, make(redis=redis.url).start())
    row = page.locator("#stores tr", has_text="redis")
    expect(row.locator(".up")).to_have_text("up")
    for interrupt, resume in (
        (lambda: redis.process.send_signal(signal.SIGSTOP), lambda: redis.process.send_signal(signal.SIGCONT)),
        (redis.kill, redis.start),
    ):
        interrupt()
        expect(page.locator("#state")).to_have_text("degraded")
        expect(page.locator("#notice")).to_contain_text("Cannot deliver to redis")
        expect(row.locator(".down")).to_be_visible()
        resume()
        expect(page.locator("#state")).to_have_text("running")


def test_reconciliations_can_be_started_and_a_failed_one_shows(make: Make, page: Page, tmp_path: Path) -> None:
    archive = tmp_path / ("a-long-name-" * 15)
    service = make(refresh="3s", archive=archive).start()
    service.post(view("late", 60, delta=7))
    page.set_viewport_size({"width": 360, "height": 800})
    sign_in(page, service)
    expect(page.locator("#reconcile-schedule")).to_contain_text(re.compile("The next is due in (9|10) min"))
    page.get_by_role("button", name="Reconcile now").click()
    expect(page.locator("#reconcile-schedule")).to_contain_text("Running, for")
    expect(page.locator("#reconcile-schedule")).to_contain_text("added 7 views")

    for path in archive.glob("*/*.parquet"):
        path.write_bytes(b"damaged")
    service.post(view("later", 60))
    page.get_by_role("button", name="Reconcile now").click()
    expect(page.locator("#state")).to_have_text("degraded")
    expect(page.locator("#reconcile-problem")).to_contain_text("is damaged")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
