"""Both kinds of page in a stock Firefox, through Marionette. The other tests use Chromium."""

import re
import shutil

import pytest

import plugbench
from commands import SUPPORT, wait_for
from pages import NO_VALUE
from plugbench.storage import store
from stored import VERSION_1, publish, put, real


class Window:
    def __init__(self, driver, downloads):
        self.driver, self.downloads = driver, downloads

    def __getitem__(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        return self[selector].get_property("textContent")


@pytest.fixture(scope="module")
def firefox(lacking, tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        lacking("needs Firefox on PATH")
    try:
        from marionette_driver.marionette import Marionette
    except ImportError:
        lacking("needs marionette_driver")
    folder = tmp_path_factory.mktemp("firefox")
    prefs = {"browser.download.folderList": 2, "browser.download.dir": str(folder)}
    driver = Marionette(
        bin=program,
        app="fxdesktop",
        headless=True,
        port=0,
        prefs=prefs,
        workspace=str(folder),
        gecko_log=str(folder / "log"),
    )
    try:
        driver.start_session()
        driver.timeout.implicit = 30
        yield Window(driver, folder)
    finally:
        driver.cleanup()


def test_the_dashboard_opens_at_a_case_answers_keys_draws_and_downloads(firefox, tmp_path):
    put(tmp_path, "card", "a", store.read(VERSION_1))
    publish(tmp_path)
    page = (tmp_path / "site" / "index.html").as_uri()
    firefox.driver.navigate(f"{page}#case={real('corrected').case.id}")
    assert firefox.driver.execute_script("return window.scrollY") > 0
    assert "2 MiB of 2 MiB" in firefox.text("#detail")
    firefox["#grid [aria-selected] button"].send_keys("\ue015")  # the down arrow
    assert firefox.text("#detail h3") == real("tuned").case.id
    assert "source=card/" in firefox.driver.get_url()

    firefox["nav a[href$='section=speed']"].click()
    assert "card's peak, 3,352 GB/s" in firefox.text("#chart-cold:has(.point)")
    assert not re.search(NO_VALUE, firefox.text("main"))
    firefox["#csv-all"].click()
    saved = firefox.downloads / "plugbench.csv"
    wait_for(lambda: saved.exists() and saved.read_text().count("update_inputs/") == 10)


def test_the_page_of_a_check_shows_the_damage_and_the_roofline(firefox, tmp_path):
    op, reference = (f"{SUPPORT / 'page_ops.py'}:{name}" for name in ("half", "reference"))
    inputs = [("x:fp16,fp32:4x64",)]
    report = plugbench.check(op, inputs, reference, "cpu", flops=1000, skip=["leaks", "contexts"])
    (tmp_path / "page.html").write_text(report.to_html(), encoding="utf-8")
    firefox.driver.navigate((tmp_path / "page.html").as_uri())
    right, unwritten = (firefox[f"#detail .bytes .{part}"].rect for part in ("right", "unwritten"))
    assert right["width"] == pytest.approx(unwritten["width"], abs=1)
    firefox["#errors .dot"].click()
    assert firefox.text("#detail h3") == "fp16 at 4x64"
    assert "FLOP/byte" in firefox.text("#chart-roofline:has(.point)")
