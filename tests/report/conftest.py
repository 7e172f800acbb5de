import shutil

import pytest


@pytest.fixture(scope="module")
def browser(lacking):
    """Not for the whole run, since its event loop would be in the way of other tests."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser")  # the quickest first
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        lacking("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Opens a page, or a folder's dashboard. Any console message or request fails the test."""
    complaints, tabs = [], []

    def visit(path, fragment="", **options):
        url = (path / "site" / "index.html" if path.is_dir() else path).as_uri()
        tab = browser.new_page(offline=True, **options)
        tabs.append(tab)
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, lambda what: complaints.append(str(what)))
        tab.on("request", lambda asked: asked.url.startswith(url) or complaints.append(asked.url))
        tab.goto(f"{url}#{fragment}")
        return tab

    yield visit
    for tab in tabs:
        tab.close()
    assert complaints == []
