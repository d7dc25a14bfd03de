"""Headless Chromium, for the tests of the dashboard."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.browser import sign_in
from support.harness import DEADLINE_SECONDS

# The browser asks nothing of its own accord, and can resolve no name.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if not program:
        pytest.skip("needs chromium")
    expect.set_options(timeout=DEADLINE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def visit(browser, start_daemon):
    """Opens the dashboard, and closes it before its daemon stops. The test fails if the page has
    thrown, logged an error, asked another origin, or put a token in a URL."""
    context = browser.new_context()
    context.set_default_timeout(DEADLINE_SECONDS * 1000)
    faults = []

    def open_page(daemon, token=..., *, refusals=()):
        def on_console(message):
            expected = any(f"status of {status}" in message.text for status in refusals)
            if message.type == "error" and not expected:
                faults.append(message.text)

        def on_request(request):
            url = request.url.removeprefix("blob:")
            secret = daemon.token in url or daemon.readonly_token in url
            if secret or not url.startswith(f"{daemon.url}/"):
                faults.append(url)

        page = context.new_page()
        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", faults.append)
        page.goto(daemon.url)
        if token:
            sign_in(page, daemon.token if token is ... else token)
        return page

    yield open_page
    context.close()
    assert faults == []
