"""On a phone, content either fits the screen or tells the reader that it scrolls."""

import re

from playwright.sync_api import expect

from jact._core.registry import ACTIVATIONS

from .conftest import PHONE, wait_for_layout


def test_every_formula_fits_a_phone(page, site):
    page.set_viewport_size(PHONE)
    # One page load is much faster than one for each function.
    formulas = [
        re.search(
            r'<div class="formulas">.*?</div>\s*</div>\s*</div>',
            (site / "functions" / name / "index.html").read_text("utf-8"),
            re.DOTALL,
        )[0]
        for name in ACTIVATIONS
    ]
    template = (site / "functions/relu/index.html").read_text("utf-8")
    body = template.replace("</article>", f"{''.join(formulas)}</article>")
    page.route(
        "**/functions/relu/", lambda route: route.fulfill(body=body, content_type="text/html")
    )
    page.goto("functions/relu/")
    wait_for_layout(page)
    equations = page.locator(".equation")
    assert equations.count() >= 2 * len(ACTIVATIONS)
    clipped = (
        "boxes => boxes.filter(b => b.scrollWidth > b.clientWidth + 1).map(b => b.textContent)"
    )
    assert equations.evaluate_all(clipped) == []


def test_a_scrolling_table_has_a_hint_and_faded_edges(page):
    page.set_viewport_size(PHONE)
    page.goto("functions/")
    hint, box = page.locator(".scroll-hint"), page.locator(".md-typeset__scrollwrap")
    expect(hint).to_have_text("Scroll for more columns → and rows ↓")
    expect(box).not_to_have_css("mask-image", "none")
    box.evaluate("box => box.scrollTo(1e4, 1e4)")
    expect(box).to_have_css("mask-image", "none")

    page.set_viewport_size({"width": 1280, "height": 720})
    expect(hint).to_be_empty()
