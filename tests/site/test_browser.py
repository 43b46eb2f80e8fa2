"""The layout and the links of the built site, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from jact._core.registry import ACTIVATIONS

from .conftest import PAGES, PHONE, wait_for_layout

# Opens every collapsed block and tab, so that all of a page's content is laid out.
EXPAND_ALL = """
document.querySelectorAll("details").forEach((block) => (block.open = true));
document.querySelectorAll(".tabbed-block").forEach((tab) => (tab.style.display = "block"));
"""
# Scrolls each table to its end, and returns those whose header or first column is out of view
# or covers most of the box.
FIND_UNSTICKY_TABLES = """[...document.querySelectorAll(
  ".md-typeset__scrollwrap")].filter((box) => {
  box.scrollTo(1e4, 1e4);
  const frame = box.getBoundingClientRect();
  const [name, heading] = ["tr:last-child td", "th:last-child"].map(
    (cell) => box.querySelector(cell).getBoundingClientRect());
  return name.left < frame.left - 1 || (heading.height && heading.top < frame.top - 1)
    || (box.scrollLeft > 0 && name.width > 0.6 * frame.width) || frame.height > innerHeight;
}).map((box) => box.querySelector("td").textContent)"""
FIND_CLIPPED_TABLES = """[...document.querySelectorAll(".md-typeset__scrollwrap")]
  .filter((box) => box.scrollWidth > box.clientWidth + 1)
  .map((box) => box.querySelector("td").textContent)"""
FIND_UNLABELLED_OVERFLOW = """[...document.querySelectorAll(
  ".md-typeset__scrollwrap, .equation, .output code")]
  .filter((box) => box.scrollWidth > box.clientWidth + 1
    || (box.querySelector("table") && box.scrollHeight > box.clientHeight + 1))
  .filter((box) => !(box.closest(".output") ?? box).previousSibling.innerText?.startsWith("Scroll"))
  .map((box) => box.textContent.slice(0, 60))"""
# Labels are 10 points high, so this scale keeps them above 9 pixels.
FIND_SHRUNKEN_IMAGES = """[...document.querySelectorAll("article img")]
  .filter((image) => image.checkVisibility() && image.width < 0.7 * image.naturalWidth)
  .map((image) => image.src)"""


@pytest.mark.parametrize("path", PAGES)
def test_a_page_fits_a_laptop_and_a_phone(page, path):
    assert page.goto(f"./{path}").ok
    page.evaluate(EXPAND_ALL)
    assert page.evaluate("[...document.images].filter(i => !i.naturalWidth).map(i => i.src)") == []
    expect(page.locator("article table:not([class])")).to_have_count(
        page.locator(".md-typeset__scrollwrap").count()
    )
    assert page.viewport_size["width"] == 1280
    assert page.evaluate(FIND_CLIPPED_TABLES) == []

    page.set_viewport_size(PHONE)
    wait_for_layout(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.evaluate(FIND_UNLABELLED_OVERFLOW) == []
    assert page.evaluate(FIND_UNSTICKY_TABLES) == []
    assert page.evaluate(FIND_SHRUNKEN_IMAGES) == []


def test_every_function_has_typeset_maths_and_figures(site):
    for name in ACTIVATIONS:
        html = (site / "functions" / name / "index.html").read_text("utf-8")
        assert html.count('<math display="block">') >= 2, name
        assert "$$" not in html, name
        assert html.count("#only-light") == html.count("#only-dark") > 0, name


def test_nothing_is_loaded_from_another_host(site):
    loads = re.compile(r"""(?:\ssrc=|<link [^>]*href=|url\(|@import )["']?(?:https?:)?//""")
    paths = [path for path in site.rglob("*") if path.suffix in (".html", ".css", ".svg")]
    assert paths
    assert [path for path in paths if loads.search(path.read_text("utf-8"))] == []


def test_every_page_links_an_icon(site):
    paths = [path for path in site.rglob("*.html") if path.name != "404.html"]
    assert site / "functions" / "swish" / "index.html" in paths
    for path in paths:
        link = re.search(r'<link rel="icon" href="([^"]+)"', path.read_text("utf-8"))
        assert link, path
        assert (path.parent / link[1]).is_file(), path


def test_maths_is_laid_out_in_its_own_font(page):
    page.goto("functions/softmax/")
    above, below = (part.bounding_box() for part in page.locator(".formula mfrac > *").all())
    assert above["y"] + above["height"] <= below["y"]
    loaded = page.evaluate("document.fonts.ready.then(all => [...all].map(f => f.status))")
    assert loaded == ["loaded"]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_each_theme_shows_its_own_figures(page, theme):
    page.emulate_media(color_scheme=theme)
    page.goto("functions/relu/")
    expect(page.locator(".figures img:visible")).to_have_count(2)
    expect(page.locator(f".figures img[src$=only-{theme}]:visible")).to_have_count(2)


def test_the_gallery_and_an_alias_lead_to_a_function(page, base_url):
    page.goto("./")
    expect(page.locator(".gallery a")).to_have_count(len(ACTIVATIONS))
    page.locator(".gallery a", has_text="mish").first.click()
    expect(page).to_have_url(f"{base_url}functions/mish/")
    page.goto("functions/swish/")
    expect(page).to_have_url(f"{base_url}functions/silu/")


def test_a_legend_is_text_beside_its_figures(page, site):
    page.goto("functions/sine/")
    legend, image = page.locator(".legend"), page.locator(".figures img:visible").first
    expect(legend.locator("span")).to_have_text(["omega = 30 (default)", "omega = 5", "omega = 15"])
    assert legend.bounding_box()["y"] + legend.bounding_box()["height"] <= image.bounding_box()["y"]
    figures = list((site / "figures").rglob("*.svg"))
    assert len(figures) > len(ACTIVATIONS)
    assert [path.name for path in figures if 'id="legend' in path.read_text("utf-8")] == []


def test_a_number_stays_on_one_line(page):
    page.goto("functions/gelu/")
    number = page.get_by_text("4.7e-4", exact=True)
    number.evaluate("number => (number.parentElement.style.width = '1px')")
    assert number.evaluate("number => number.getClientRects().length") == 1


@pytest.mark.parametrize(
    ("path", "snippet", "imports"),
    [("functions/gelu/", "import jact", ""), ("api/", "def penalised_tanh", "jax, jact")],
)
def test_a_copied_example_runs(page, path, snippet, imports):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(path)
    block = page.locator(".highlight", has_text=snippet).filter(has_text=">>>")
    block.get_by_title("Copy to clipboard").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert snippet in copied
    assert block.locator(".go").first.inner_text() not in copied
    exec(f"import {imports}, jax.numpy as jnp\n{copied}" if imports else copied, {})


def test_the_api_page_shows_only_public_names_and_values(page):
    page.goto("api/")
    signatures = " ".join(page.locator(".doc-signature").all_inner_texts())
    assert "saturation=0.01" in signatures
    assert re.findall(r"\b_\w+|=[A-Z_]{3,}\b", signatures) == []
    entries = page.locator(".md-sidebar--secondary .md-nav__link").all_inner_texts()
    layers = [entry.strip() for entry in entries if entry.strip().endswith("Learnable")]
    assert layers == ["nnx.Learnable", "linen.Learnable", "equinox.Learnable"]


def test_a_returns_section_is_one_item(page):
    page.goto("api/")
    sections = page.locator("p:has(> .doc-section-title:text-is('Returns:')) + ul")
    assert set(sections.evaluate_all("lists => lists.map(list => list.children.length)")) == {1}


def test_the_guides_on_dead_units_link_to_each_other(page):
    guides = {"diagnostics", "dying-relu", "reviving"}
    for guide in guides:
        page.goto(f"guides/{guide}/")
        paths = page.locator("article a").evaluate_all("links => links.map(a => a.pathname)")
        assert {f"/jact/guides/{other}/" for other in guides - {guide}} <= set(paths), guide


def test_every_row_in_the_tables_of_differences_differs(page):
    page.goto("guides/from-jax-nn/")
    tables = page.locator("table", has=page.locator("th:last-child:text-is('jact')"))
    rows = [row.locator("td").all_text_contents() for row in tables.locator("tbody tr").all()]
    assert rows
    assert [row for row in rows if row[-2] == row[-1]] == []
