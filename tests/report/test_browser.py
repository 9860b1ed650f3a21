"""The report in headless Chromium."""

from contextlib import contextmanager
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from tests.report.labs import HOSTILE, MARKUP, SPIKE_W
from tests.support import program

pytestmark = pytest.mark.system

MARKS = ".scatterlayer .js-line, .scatterlayer .point, .barlayer .point, .hm image"
RANGE = "plot => plot._fullLayout.xaxis.range.map(end => plot._fullLayout.xaxis.r2l(end))"
TARGET = "plot => plot.data.find(trace => trace.legendrank === 0)"
# Choose every entry of every menu, and say what is wrong with what is then drawn.
SURVEY = """async ([marks, simulated]) => {
  const faults = [];
  for (const figure of document.querySelectorAll("figure")) {
    const menu = figure.querySelector("select");
    for (let i = 0; i < (menu?.length ?? 1); i++) {
      if (i) {
        menu.selectedIndex = i;
        menu.dispatchEvent(new Event("change"));
        await new Promise(resume => setTimeout(resume));
      }
      const name = `${figure.querySelector("h3").textContent} ${menu?.value ?? ""}`;
      const marked = figure.querySelector(".annotation")?.textContent === "SIMULATED";
      if (!figure.querySelector(marks)) faults.push(`${name} is empty`);
      if (!figure.querySelector(".xtitle")) faults.push(`${name} has no axis title`);
      if (marked !== simulated) faults.push(`${name} is wrongly marked`);
    }
  }
  return faults;
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # The browser's own services must not reach out either.
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=offline)


@contextmanager
def opened(browser, path, width=1200):
    """Yield the drawn page; require that it never complains, alerts or asks for anything."""
    address, events = (path / "report.html").as_uri(), []
    with browser.new_context(
        viewport={"width": width, "height": 900}, timezone_id="Asia/Tokyo"
    ) as context:
        page = context.new_page()
        page.set_default_timeout(240_000)
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        own = (address, "data:", "blob:")
        page.on("request", lambda asked: asked.url.startswith(own) or events.append(asked.url))
        page.goto(address)
        page.wait_for_selector("body[data-drawn]")
        yield page
    assert events == []


def drag(page, plot, start, end):
    """Select a stretch of a figure's width with the mouse, and wait for the zoom."""
    area = plot.locator(".nsewdrag").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    plot.locator("..").locator(".reset").wait_for()


def saved(page, title):
    """Save a figure, and return the texts in its SVG file."""
    with page.expect_download() as download:
        page.get_by_label(f"Save as SVG: {title}").click()
    assert download.value.suggested_filename.endswith(".svg")
    drawing = ElementTree.parse(download.value.path())
    assert not [node for node in drawing.iter() if node.tag.endswith(("}script", "}a"))]
    return ["".join(node.itertext()) for node in drawing.iterfind(".//{*}text")]


def test_the_real_recording_is_drawn_and_zooms(browser, h100):
    with opened(browser, h100) as page:
        assert page.evaluate(SURVEY, [MARKS, False]) == []
        plot = page.locator("#power .plot")
        whole = plot.evaluate(RANGE)
        assert "sgemm" not in plot.text_content()
        drag(page, plot, 0.6, 0.75)
        assert plot.evaluate(RANGE) == pytest.approx([0.6 * whole[1], 0.75 * whole[1]], rel=0.01)
        assert "sgemm" in plot.text_content()
        assert {"Power (W)", "sync pattern", "transient", "sgemm"} <= set(saved(page, "Power over"))
        page.locator("#power .reset").click()
        assert plot.evaluate(RANGE) == whole


def test_users_text_stays_text_and_simulated_watts_are_marked(browser, campaign):
    with opened(browser, campaign) as page:
        assert page.evaluate(SURVEY, [MARKS, True]) == []
        assert page.locator("main script, main a[href*=invalid], svg a").count() == 0
        assert HOSTILE in page.title()
        assert HOSTILE in page.locator(".notes").inner_text()
        assert HOSTILE in page.locator("#workloads .ytick").all_text_contents()
        assert {HOSTILE, MARKUP} <= set(page.locator("#workloads .legendtext").all_text_contents())
        texts = saved(page, "Energy by frequency")
        assert {MARKUP, "SIMULATED"} <= set(texts)
        assert f"Power over time: {HOSTILE}" in saved(page, f"Power over time: {HOSTILE}")

        first, second = page.locator("#power .plot").all()
        drag(page, first, 0.8, 0.95)
        assert second.evaluate(RANGE) == first.evaluate(RANGE)
        assert HOSTILE in second.locator(".textpoint").all_text_contents()


def test_a_long_recording_shows_its_peak_and_more_detail_when_zoomed(browser, fleet):
    with opened(browser, fleet) as page:
        assert page.evaluate(SURVEY, [MARKS, True]) == []
        plot = page.locator("#power .plot").last
        whole = plot.evaluate(TARGET)
        # UTC, whatever the reader's time zone.
        assert whole["x"][whole["y"].index(SPIKE_W)][:16] == "2027-01-15T21:53"
        assert None in whole["y"]
        drag(page, plot, 0.3, 0.36)
        close = plot.evaluate(TARGET)
        in_the_hour = [sum(x.startswith("2027-01-15T21") for x in t["x"]) for t in (whole, close)]
        assert in_the_hour[1] > 10 * in_the_hour[0]
        assert SPIKE_W in close["y"]


@pytest.mark.parametrize("name", ["replay", "variants"])
def test_a_narrow_screen_shows_every_figure_and_never_scrolls_sideways(browser, request, name):
    with opened(browser, request.getfixturevalue(name), width=360) as page:
        assert page.evaluate(SURVEY, [MARKS, False]) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 360
