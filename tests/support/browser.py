"""Headless Chromium, for the tests and for benchmarks/inspector.py."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


def chromium_path():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium_path()) as browser:
        yield browser
