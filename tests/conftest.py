import os
import shutil

import pytest
import torch
from tools import require

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

torch.default_generator.manual_seed(0)  # for the tensors that test files draw when they are imported


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "Chromium is not on PATH, and CHROMIUM is not set")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield launched
        launched.close()


@pytest.fixture
def open_report(browser):
    """Opens an HTML file, and fails the test on any console error or request."""
    problems, contexts = [], []

    def open_file(path, anchor="", width=1280, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 900}, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(15_000)
        address = (path / "index.html" if path.is_dir() else path).resolve().as_uri()
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda sent: sent.url.startswith((address, "blob:")) or problems.append(sent.url))
        page.goto(f"{address}#{anchor}" if anchor else address)
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same tensors whichever tests ran before it."""
    torch.default_generator.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def faults_in_axis_naming_fail():
    from shapetrace.capture.axes import faults

    faults.is_strict = True
