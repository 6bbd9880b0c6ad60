"""A real Chromium for the tests of the pages."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        found = [*filter(None, map(shutil.which, _NAMES)), playwright.chromium.executable_path]
        if not Path(found[0]).exists():
            reason = "no Chromium on PATH: install it (Debian: apt-get install chromium)"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        browser = playwright.chromium.launch(executable_path=found[0])
        yield browser
        browser.close()


class Visitor:
    """Opens pages from disk, and notes all that a page must never do."""

    def __init__(self, browser):
        self.context = browser.new_context(
            offline=True, permissions=["clipboard-read", "clipboard-write"]
        )
        self.context.set_default_timeout(15_000)
        self.page = self.context.new_page()
        self.complaints, self.requests = [], []
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("pageerror", lambda error: self.complaints.append(error.stack))
        self.page.on("request", lambda request: self.requests.append(request.url))

    def reset(self):
        self.complaints.clear()
        self.requests.clear()
        self.page.set_viewport_size({"width": 1280, "height": 900})
        self.page.emulate_media(color_scheme="light")

    def open(self, path, fragment=""):
        """Always a new load, as when following a link that someone sent."""
        self.page.goto("about:blank")
        self.page.goto(path.as_uri() + fragment)
        self.page.wait_for_selector("html[data-ready]", state="attached")
        return self.page
