import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect, sync_playwright

from brokers import AVAILABLE, Broker
from lab import QUICK, TOKEN, Service
from servers import Server

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def make(tmp_path: Path) -> Iterator[Callable[..., Service]]:
    """Makes services that share a folder, with quick ticks unless they are `bare`."""
    services = []

    def make_service(bare: bool = False, **flags: object) -> Service:
        services.append(Service(tmp_path, **(flags if bare else QUICK | {"token": TOKEN} | flags)))
        return services[-1]

    yield make_service
    for service in services:
        service.kill()
    logs = "\n".join(service.logs()[-6000:] for service in services if service.process)
    print(logs)
    assert "panicked" not in logs


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Callable[[type[Server]], Server]]:
    """Starts servers, which are killed after the test."""
    servers = []

    def start_server(kind: type[Server]) -> Server:
        servers.append(kind(tmp_path))
        return servers[-1].start()

    yield start_server
    for server in servers:
        server.kill()


@pytest.fixture
def broker(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Broker]:
    started = request.param(tmp_path)
    yield started
    started.close()


@pytest.fixture
def page() -> Iterator[Page]:
    """A page that must not fail, break its policy, or load anything from elsewhere."""
    faults, chromium = [], os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    expect.set_options(timeout=40_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(locale="en-US", timezone_id="Asia/Tokyo", has_touch=True)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
        yield page
    assert faults == []


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Runs a test against each broker that can do what it `needs`."""
    if "broker" in metafunc.fixturenames:
        needs = {need for marker in metafunc.definition.iter_markers("needs") for need in marker.args}
        able = [pytest.param(kind, id=kind.__name__) for kind in AVAILABLE if needs <= kind.abilities]
        reason = f"NOT RUN: the mock broker has no {', '.join(sorted(needs))}; put nisshi on PATH"
        metafunc.parametrize("broker", able or [pytest.param(None, marks=pytest.mark.skip(reason))], indirect=True)
