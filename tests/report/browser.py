"""A report as a file in headless Chromium: on a desktop, on a phone, and printed."""

from contextlib import contextmanager

import pypdfium2
from playwright.sync_api import sync_playwright

from tests.support import program

DESKTOP, PHONE, PAPER = 1280, 390, "A4"
MEDIA = (DESKTOP, PHONE, PAPER)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # The browser's own services must not reach out either.
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=offline)


@contextmanager
def opened(browser, path, medium=DESKTOP, **options):
    """Yield the drawn page; require that it never complains, alerts or asks for anything."""
    address, events = (path / "report.html" if path.is_dir() else path).as_uri(), []
    viewport = {"width": PHONE if medium == PHONE else DESKTOP, "height": 900}
    phone = {"has_touch": medium == PHONE, "is_mobile": medium == PHONE}
    with browser.new_context(
        viewport=viewport, timezone_id="Asia/Tokyo", **phone, **options
    ) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        own = (address, "data:", "blob:")
        page.on("request", lambda asked: asked.url.startswith(own) or events.append(asked.url))
        page.goto(address)
        assert page.locator("body[data-drawn]").count() == 1, events
        yield page
    assert events == []


def printed(page):
    """Return the sheets of a page that is printed on A4."""
    return list(pypdfium2.PdfDocument(page.pdf(format="A4")))


def words(page, medium):
    """Return what a reader sees without a click, with single spaces."""
    if medium == PAPER:
        text = " ".join(sheet.get_textpage().get_text_range() for sheet in printed(page))
    else:
        assert page.evaluate("document.documentElement.scrollWidth") == medium
        text = page.inner_text("body")
    return " ".join(text.split())


def read(browser, path, medium):
    """Open a report, and return its `words`."""
    with opened(browser, path, medium) as page:
        return words(page, medium)


def figure(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title, exact=True))
