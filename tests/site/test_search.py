"""The search box, in Chromium."""

import re

from playwright.sync_api import expect

from jact._core.registry import ACTIVATIONS, ALIASES

FIRST_RESULTS = {
    "relu": "functions/relu/",
    "sigmoid": "functions/sigmoid/",
    "swish": "functions/silu/",
    "LeakyReLU": "functions/leaky_relu/",
    "hard sigmoid": "functions/hard_sigmoid/",
    "gelu_new": "functions/gelu/",
    "F.gelu": "functions/gelu/",
    "nn.GELU": "functions/gelu/",
    "torch.nn.SiLU()": "functions/silu/",
    "tf.nn.softsign": "functions/soft_sign/",
    "dead relu": "guides/dying-relu/",
    "kink_grad": "guides/gradient-at-zero/",
    "portable": "guides/other-tools/",
    "leaky": "functions/leaky_relu/",
    "huggingface": "conventions/",
    "installation": "guides/getting-started/",
    "initialization": "guides/initialisation/",
    "speed": "performance/",
}


def open_search_box(page):
    page.goto("./", wait_until="networkidle")
    return page.get_by_role("textbox", name="Search")


def test_the_expected_page_is_the_first_result_and_is_not_repeated(page):
    box, links = open_search_box(page), page.locator(".md-search-result__item > a:first-child")
    for query, path in FIRST_RESULTS.items():
        box.clear()
        box.press("Backspace")
        expect(links).to_have_count(0)
        box.fill(query)
        box.press("End")
        expect(page.locator(".md-search-result__meta")).to_contain_text("matching")
        expect(links.first).to_have_attribute("href", re.compile(f"/jact/{path}"))
        expect(links.first).to_be_in_viewport()
        expect(links.and_(page.locator(f"[href*='/{path}']"))).to_have_count(1)


def test_every_name_and_alias_leads_to_its_page(page):
    names = {name: name for name in ACTIVATIONS} | ALIASES
    paths = open_search_box(page).evaluate(
        """(box, queries) => queries.map((query) => {
          box.value = query;
          box.dispatchEvent(new Event("input"));
          return document.querySelector(".md-search-result__link").pathname;
        })""",
        list(names),
    )
    assert paths == [f"/jact/functions/{name}/" for name in names.values()]


def test_enter_opens_the_exact_match(page, base_url):
    box = open_search_box(page)
    box.press_sequentially("relu", delay=50)
    expect(page.locator(".md-search-result__meta")).to_contain_text("matching")
    box.press("Enter")
    expect(page).to_have_url(f"{base_url}functions/relu/")
