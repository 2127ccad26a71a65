import shutil
from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LOOPBACK_ONLY = (
    "--host-resolver-rules=MAP platform.test 127.0.0.1, MAP webhooks.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
)


@pytest.fixture(scope="session")
def launch():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield partial(playwright.chromium.launch, executable_path=chromium, args=[*QUIET, LOOPBACK_ONLY])


@pytest.fixture(scope="session")
def browser(launch):
    with launch() as running:
        yield running


@pytest.fixture
def open_page(browser):
    """Any script error, CSP violation or missing asset on the way fails the test."""
    contexts, complaints = [], []

    def complain(page, message):
        is_the_pages_own_status = message.text.startswith("Failed to load resource") and (
            "/static/" not in message.location["url"] and "favicon" not in message.location["url"]
        )
        if message.type in ("error", "warning") and not is_the_pages_own_status:
            complaints.append(f"{page.url}: {message.text}")

    def open_one(customer=None, **options):
        contexts.append(browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: complain(page, message))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        if customer:
            page.goto(customer.sign_in_link())
            page.wait_for_url("**/profil/webhooks")
        return page

    yield open_one
    for context in contexts:
        context.close()
    assert complaints == []
