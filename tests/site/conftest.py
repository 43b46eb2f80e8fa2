"""Fixtures: the built site, served under a sub-path, and a Chromium page."""

import functools
import http.server
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tools.site import ROOT
from tools.site.site import read_source_pages

# A busy machine takes seconds to index the site for search.
expect.set_options(timeout=30_000)

PHONE = {"width": 360, "height": 700}

# Every source page, and one function page of each kind.
PAGES = [re.sub(r"(^|/)index/$", r"\1", p.replace(".md", "/")) for p in read_source_pages()]
PAGES += [
    f"functions/{name}/" for name in ("relu", "gelu", "clamped_swiglu", "entmax", "split_gate")
]


def parse_number(text: str) -> float:
    return float(text.replace("−", "-"))


def wait_for_layout(page) -> None:
    """Waits for the fonts, and for the frames in which overflow.js reacts to a resize."""
    page.evaluate("""async () => {
      await document.fonts.ready;
      for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    }""")


@pytest.fixture(scope="session")
def site(tmp_path_factory) -> Path:
    """The build that JACT_SITE points to, or else a new one."""
    if site_directory := os.environ.get("JACT_SITE"):
        return Path(site_directory).resolve()
    output_directory = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", output_directory]
    subprocess.run(command, cwd=ROOT, check=True)
    return output_directory


@pytest.fixture(scope="session")
def base_url(site, tmp_path_factory):
    server_root = tmp_path_factory.mktemp("served")
    (server_root / "jact").symlink_to(site)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=server_root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/jact/"
        server.shutdown()


@pytest.fixture(scope="session")
def browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.fail("These tests need Chromium. Put it on PATH, or set CHROMIUM to its path.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def page(browser, base_url):
    """Fails its test on a console message, an error, or a request to another origin."""
    failures = []
    with browser.new_context(base_url=base_url, has_touch=True) as context:
        page = context.new_page()
        page.on("console", lambda message: failures.append(f"{message.text} {message.location}"))
        page.on("pageerror", failures.append)
        context.on("request", lambda r: r.url.startswith(base_url) or failures.append(r.url))
        yield page
    assert not failures
