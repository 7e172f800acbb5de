"""Reading a page in a browser's tab."""

import csv

from stored import page_data

HOSTILE = """=1+1</script><img src=x onerror=alert(1)><!--<b>"a",'b' %{x} ${x} &amp;"""
NO_VALUE = r"NaN|undefined|Infinity|\[object|\bnull\b|\bfalse\b"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}


def is_in_sight(tab, selector):
    """Whether a finger on the middle of it would touch it."""
    return tab.locator(selector).first.evaluate(
        """e => { const b = e.getBoundingClientRect();
        return e.contains(document.elementFromPoint(b.x + b.width / 2, b.y + b.height / 2)); }"""
    )


def rows_of(tab, selector):
    rows = tab.locator(f"{selector} :is(tbody tr, .gauge .row:not(.scale))").all_inner_texts()
    return [" ".join(row.split()) for row in rows]


def on(folder, machine, stack=""):
    sources = page_data(folder)["sources"]
    source = next(s for s in sources if s["machine"] == machine and stack in s["stack"])
    return f"source={machine}/{source['stack']}"


def chart(tab, name):
    """The texts that it draws."""
    tab.evaluate("dispatchEvent(new Event('beforeprint'))")
    return tab.locator(f"#chart-{name} svg text").all_text_contents()


def downloaded(tab, button):
    with tab.expect_download() as download:
        tab.click(button)
    with download.value.path().open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
