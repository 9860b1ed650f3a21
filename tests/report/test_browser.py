"""The report in headless Chromium: at 1,280 px, at 390 px with a finger, and printed on A4."""

import re
from xml.etree import ElementTree

import pypdfium2.raw
import pytest

from tests.report import labs
from tests.report.browser import (
    DESKTOP,
    MEDIA,
    PAPER,
    PHONE,
    chromium,
    figure,
    opened,
    printed,
    read,
    words,
)
from tests.report.labs import HOSTILE, MARKUP, SPIKE_W
from tests.support import harness

pytestmark = pytest.mark.system
everywhere = pytest.mark.parametrize("medium", MEDIA)

# Choose every entry of every menu, and say what is wrong with what is then drawn.
SURVEY = """(simulated) => {
  const faults = [];
  for (const figure of document.querySelectorAll("figure")) {
    const [menu, behind] = [figure.querySelector("select"), figure.querySelector(".behind")];
    behind.open = true;
    behind.dispatchEvent(new Event("toggle"));
    for (let i = 0; i < (menu?.length ?? 1); i++) {
      if (i) {
        menu.selectedIndex = i;
        menu.dispatchEvent(new Event("change"));
      }
      const all = (what) => [...figure.querySelectorAll(what)];
      const say = (fault) => faults.push(`${all("h3")[0].textContent} ${i}: ${fault}`);
      const box = (one) => Object.assign(one.getBoundingClientRect(), { text: one.textContent });
      const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
      const [svg] = all("svg");
      const [whole, texts] = [box(svg), all("svg > text, svg > g:not(.marks) > text").map(box)];
      if (!all(".marks :is(.line, .point, .cells)").length) say("it is empty");
      if (all(".x-ticks text").length < 2) say("it has no scale");
      if (svg.outerHTML.includes("NaN")) say("a place is not a number");
      if (!behind.querySelector("td")) say("it has no table");
      if (all(".simulated-mark").length !== Number(simulated)) say("it is wrongly marked");
      texts.forEach((a, n) => {
        if (a.left < whole.left - 1 || a.right > whole.right + 1) say(`${a.text} is cut`);
        for (const b of texts.slice(0, n)) if (meet(a, b)) say(`${a.text} covers ${b.text}`);
      });
      behind.open = i + 1 < (menu?.length ?? 1);
    }
  }
  return faults;
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def ticks(shown, axis="x"):
    texts = shown.locator(f".{axis}-ticks text").all_text_contents()
    return [float(text.replace(",", "")) for text in texts]


def drag(page, shown, start, end):
    """Select a stretch of a figure's plotting area with the mouse."""
    shown.locator("svg").scroll_into_view_if_needed()
    box, area = shown.locator("svg").bounding_box(), shown.locator("clipPath rect")
    left, top, width = (float(area.get_attribute(name)) for name in ("x", "y", "width"))
    page.mouse.move(box["x"] + left + start * width, box["y"] + top + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + left + end * width, box["y"] + top + 30, steps=3)
    page.mouse.up()


def saved(page, title):
    """Save a figure, and return the texts in its SVG file."""
    with page.expect_download() as download:
        page.get_by_label(f"Save as SVG: {title}").click()
    assert download.value.suggested_filename.endswith(".svg")
    drawing = ElementTree.parse(download.value.path())
    assert not [node for node in drawing.iter() if node.tag.endswith(("}script", "}a"))]
    return ["".join(node.itertext()) for node in drawing.iterfind(".//{*}text")]


def table_behind(shown):
    shown.locator(".behind summary").click()
    shown.locator(".behind td").first.wait_for()
    return [row.split("\t") for row in shown.locator(".behind tbody tr").all_inner_texts()]


@pytest.mark.parametrize("medium", [DESKTOP, PHONE])
@pytest.mark.parametrize("name", ["h100", "campaign", "servers", "replay", "variants"])
def test_every_figure_is_whole_and_marked_and_has_a_table(browser, request, name, medium):
    with opened(browser, request.getfixturevalue(name), medium) as page:
        assert page.evaluate(SURVEY, name in ("campaign", "servers")) == []
        assert page.evaluate("document.documentElement.scrollWidth") == medium


@everywhere
def test_a_fleet_names_its_hungriest_server_and_explains_what_is_missing(browser, servers, medium):
    with opened(browser, servers, medium) as page:
        said = words(page, medium)
        names = figure(page, "Power of all nodes").locator(".y-ticks text").all_text_contents()
    # Long names are broken over lines.
    joined = said.replace(" ", "").replace("\ufffe", "-")
    assert f"{labs.STEADY}drawsthemost:300Wonaverage" in joined
    assert re.search(rf"{labs.STEADY}300\d*(\.\d)?30[12](\.\d)?(600|599\.9)none", joined)
    assert re.search(rf"{labs.BURSTY}21378\d(\.\d)?(426|425\.9)(\.\d)?none", joined)
    assert f"{labs.UNMETERED}nopowermeter" in joined
    assert f"{labs.GAPPED}hasnoreadings" in joined
    assert "for 10 min 00 s, from 2027-01-15 08:30:00 UTC: cannot open its port" in said
    assert "<port>" not in said
    # Every node has its own row of the map, with the steady one first.
    assert [re.search(r"e(\d)\.", name)[1] for name in names] == list("1276543")
    assert all(name in said for name in names)


def test_the_map_is_brightest_where_the_mean_is_highest(browser, servers):
    with opened(browser, servers) as page:
        shown = figure(page, "Power of all nodes")
        steady, bursty, *_ = ([float(c) for c in row[1:] if c] for row in table_behind(shown))
        assert sum(steady) / len(steady) == pytest.approx(300, rel=0.001)
        assert sum(bursty) / len(bursty) == pytest.approx(213, rel=0.005)
        assert max(bursty) < min(steady)


@everywhere
def test_a_mean_comes_with_its_interval(browser, h100, medium):
    with opened(browser, h100, medium) as page:
        assert re.search(r"sgemm 6,26\d ± 24\d 9.00\S+ ± \S+ 696 ± 27", words(page, medium))
        if medium != PAPER:
            shown = figure(page, "Energy by workload")
            shown.locator("select").select_option("Mean power (W)")
            dot = shown.locator(".marks .point").nth(9)
            dot.tap(force=True) if medium == PHONE else dot.hover(force=True)
            assert shown.locator(".tip").inner_text() == "sgemm\nMean power: 696 ± 27 W"


@everywhere
def test_work_and_baselines_and_two_errors_are_explained(browser, campaign, medium):
    with opened(browser, campaign, medium) as page:
        said = words(page, medium)
        assert "Energy for a unit of work" in said and re.search(r"259.95 ± 0.18 1.27 ± 0.31", said)
        assert "“mean” always guesses the mean" in said and "“xgboost” is boosted trees" in said
        assert re.search(r"the one to quote is the saved model's, \S+ W on unseen workloads", said)
        assert "hold out 1 part in 3, where training holds out 1 in 5" in said
        if medium != PAPER:
            assert "95% interval" in saved(page, "Energy by workload")
            assert "standard deviation over runs" in saved(page, "Error by workload and model")


@everywhere
def test_a_replay_gives_its_exact_winner_and_its_gains(browser, replay, medium):
    said = read(browser, replay, medium)
    assert "The winner is relax = 1.03125." in said and "winner 1.03125 2 50 100" in said
    assert "75.0% less energy and 60.0% less time than the median of the 9 variants" in said
    assert "20.0% less energy and 100.0% more time than the fastest variant" in said


@everywhere
def test_a_logarithmic_axis_keeps_its_ticks_when_zoomed(browser, replay, medium):
    with opened(browser, replay, medium) as page:
        shown = figure(page, "Pareto front")
        assert {1, 10, 100} <= set(ticks(shown))
        for _ in range(4):
            before = ticks(shown)
            shown.locator(".closer").tap() if medium == PHONE else drag(page, shown, 0.42, 0.6)
            assert len(after := ticks(shown)) >= 2
            assert after[-1] / after[0] < before[-1] / before[0]
        assert " ".join(shown.locator(".x-ticks text").all_text_contents()[:2]) in words(
            page, medium
        )


@pytest.mark.parametrize("name", ["campaign", "servers"])
def test_print_has_whole_figures_and_open_tables(browser, request, name):
    with opened(browser, request.getfixturevalue(name), color_scheme="dark") as page:
        closed = page.locator("details:not([open])").count()
        figures = page.locator(".drawn").evaluate_all(
            "all => all.map(one => ['h3', '.x-title', 'figcaption']"
            ".map(part => one.querySelector(part)?.textContent ?? ''))"
        )
        sheets = printed(page)
        assert page.locator("details:not([open])").count() == closed
    texts = ["".join(sheet.get_textpage().get_text_range().split()) for sheet in sheets]
    texts = [text.replace("\ufffe", "-") for text in texts]
    for parts in figures:  # a figure's title, lowest text and caption are on one sheet
        assert any(all(part.replace(" ", "") in text for part in parts) for text in texts), parts
    assert "Drift(ppm)" in "".join(texts)  # in a table that the screen has folded
    assert sum("Thesewattscome" in text for text in texts) == 1
    assert all("SIMULATED" in text for text in texts)
    for sheet in sheets:
        for text in sheet.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_TEXT]):
            assert text.get_bounds()[2] < sheet.get_width() - 30
        assert sheet.render(scale=0.2).to_numpy().mean() > 215


def test_a_swipe_over_a_figure_scrolls_the_page(browser, servers):
    with opened(browser, servers, PHONE) as page:
        shown = figure(page, "Power over time")
        shown.scroll_into_view_if_needed()
        before, box = page.evaluate("scrollY"), shown.locator("svg").bounding_box()
        session, x, y = page.context.new_cdp_session(page), 200, box["y"] + box["height"] / 2
        for step, kind in enumerate(["touchStart", *["touchMove"] * 8, "touchEnd"]):
            points = [] if kind == "touchEnd" else [{"x": x + 5 * step, "y": y + 15 * step}]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_function(f"() => scrollY < {before - 50}")
        assert shown.locator(".reset").is_hidden()


def test_a_table_sorts_by_its_numbers(browser, h100):
    with opened(browser, h100) as page:
        names = page.locator("header td:first-child")
        page.get_by_role("button", name="Energy (J)").first.click()
        assert names.all_inner_texts()[:2] == ["generic", "sgemm"]
        page.get_by_role("button", name="Energy (J)").first.click()
        assert names.first.inner_text() == "lu"


def test_the_page_and_its_figures_follow_dark_mode(browser, replay):
    with opened(browser, replay) as page:
        for scheme, paper in (("dark", "#1b212b"), ("light", "#ffffff")):
            page.emulate_media(color_scheme=scheme)
            page.wait_for_selector(f'svg > rect[fill="{paper}"]')
            colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (int(re.search(r"\d+", colour)[0]) < 50) == (scheme == "dark")


def test_the_real_recording_zooms_and_is_saved_as_zoomed(browser, h100):
    with opened(browser, h100) as page:
        shown = figure(page, "Power over time: node")
        whole = ticks(shown)
        drag(page, shown, 0.6, 0.75)
        assert 0.6 * 821 < min(ticks(shown)) < max(ticks(shown)) < 0.75 * 821
        assert ticks(figure(page, "Residuals over time")) == ticks(shown)
        assert {"Power (W)", "sync pattern", "sgemm"} <= set(saved(page, "Power over"))
        shown.locator(".legend", has_text="power_instant_w").click()
        assert shown.locator(".marks .line").count() == 2
        shown.locator(".reset").click()
        assert ticks(shown) == whole


def test_users_text_stays_text(browser, campaign):
    with opened(browser, campaign) as page:
        assert page.locator("main script, main a[href*=invalid], svg a").count() == 0
        assert HOSTILE in page.title()
        assert HOSTILE in page.locator(".notes").inner_text()
        assert HOSTILE in page.locator("#workloads .y-ticks text").all_text_contents()
        assert [HOSTILE, "2,828"] in table_behind(figure(page, "Energy by workload"))
        assert {MARKUP, "SIMULATED"} <= set(saved(page, "One solution by frequency"))
        assert f"Power over time: {HOSTILE}" in saved(page, f"Power over time: {HOSTILE}")


def test_a_long_recording_shows_its_peak_in_utc_and_more_detail_when_zoomed(browser, fleet):
    with opened(browser, fleet) as page:
        shown = figure(page, "Power over time")
        whole = table_behind(shown)
        assert ["wall_w (thinned)", "", "2027-01-15 21:53:20", f"{SPIKE_W:g}"] in whole
        drag(page, shown, 0.32, 0.35)
        close = shown.locator(".behind tbody tr").all_inner_texts()
        assert sum("01-15 21" in row for row in close) > 10 * sum("01-15 21" in r[2] for r in whole)


@pytest.mark.aside
def test_a_meter_that_dies_for_good_while_recording_is_on_the_page(browser, tmp_path):
    (tmp_path / "lab.toml").write_text(
        'emulate = true\n[[node]]\nname = "a"\nhost = "local"\n[[meter]]\ndriver = "wattsup"\n'
        '[meter.emulator]\nfaults = [{ kind = "unplug", at_s = 6, for_s = 600 }]\n'
    )
    harness("record", "--duration", 13, "--out", "r", cwd=tmp_path)
    [row] = labs.table(tmp_path / "r/report.html", "Each node")
    assert row["Missing"].value > 5 and row["Energy (Wh)"].text.startswith("≥")
    assert row["Missing"].value + row["Metered"].value == pytest.approx(13, abs=2.5)
    for medium in MEDIA:
        said = read(browser, tmp_path / "r", medium)
        assert re.search(r"a has no readings of wall_w for [\d.]+ s, from 20\S+ \S+ UTC", said)
        assert "on average, while its meter worked" in said
        assert not re.search("✓|100%|no gaps|<port>", said)
