"""screenshots.py FOLDER: photographs every page of a fresh broker's console. The README has busy-overview.png."""

import sys
import time
from pathlib import Path
from threading import Event
from typing import Any

from playwright.sync_api import Browser

import shop
from driver import HTTP_URL, chromium, log_in

# As long as the charts look back.
BUSY_SECONDS = 300
LOOKS: dict[str, dict[str, Any]] = {
    "busy": {"viewport": {"width": 1280, "height": 800}},
    "dark": {"viewport": {"width": 1280, "height": 800}, "color_scheme": "dark"},
    "narrow": {"viewport": {"width": 390, "height": 800}},
}
LISTS = ["", "queues", "dead", "exchanges", "connections", "policies", "vhosts", "users", "definitions"]
# Where to start, and what to click there in turn.
DETAILS = {
    "queue": ["queue?vhost=/&name=webhooks"],
    "exchange": ["exchange?vhost=/&name=shop&key=partner.created"],
    "connection": ["connections", "a:text('emails-worker')"],
    "user": ["user?name=guest"],
    "delayed": ["messages?vhost=/&name=emails&state=delayed"],
    "group": ["dead", ".headline"],
    "message": ["dead", ".headline", "td a"],
    "question": ["dead", "button:text('Drop')"],
    "missing": ["queue?vhost=/&name=none"],
}


def photograph(browser: Browser, look: str, prefix: Path, pages: dict[str, list[str]]) -> None:
    page = browser.new_page(**LOOKS[look])
    page.goto(HTTP_URL)
    page.screenshot(path=f"{prefix}-login.png")
    log_in(page)
    for name, (address, *clicks) in pages.items():
        page.goto(f"{HTTP_URL}/{address}")
        for selector in clicks:
            with page.expect_navigation():
                page.locator(selector).first.click()
        page.screenshot(path=f"{prefix}-{name}.png", full_page=True)
    page.close()


def main(folder: Path) -> None:
    lists, stop = {address or "overview": [address] for address in LISTS}, Event()
    with chromium() as browser:
        photograph(browser, "busy", folder / "empty", lists)
        shop.start(stop)
        try:
            time.sleep(BUSY_SECONDS)
            for look in LOOKS:
                photograph(browser, look, folder / look, lists | DETAILS)
        finally:
            stop.set()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
