"""The table of all functions, in Chromium."""

from playwright.sync_api import expect

from jact._core.registry import ACTIVATIONS

from .conftest import parse_number


def get_cells(page, name):
    row = page.locator("tr", has=page.get_by_role("link", name=name, exact=True))
    return row.locator("td").all_inner_texts()


def test_numbers_sort_in_both_orders_with_missing_values_last(page):
    page.goto("functions/")
    for reverse in (False, True):
        page.get_by_role("button", name="Gradient, ULP").click()
        column = page.locator(".sortable td:nth-child(9)").all_inner_texts()
        measured_count = len(ACTIVATIONS) - column.count("not measured")
        errors = [parse_number(cell) for cell in column[:measured_count]]
        assert 0 < measured_count < len(column)
        assert errors == sorted(errors, reverse=reverse)


def test_smoothness_sorts_by_order_of_continuity(page):
    page.goto("functions/")
    page.get_by_role("button", name="Smoothness").click()
    column = [text.split()[0] for text in page.locator("td:nth-child(7)").all_inner_texts()]
    assert list(dict.fromkeys(column)) == ["Jumps", "C⁰", "C¹", "Smooth", "–"]


def test_the_headings_stay_in_view(page):
    page.goto("functions/")
    page.locator("tbody tr").last.scroll_into_view_if_needed()
    heading = page.get_by_role("button", name="Smoothness")
    expect(heading).to_be_in_viewport(ratio=1)
    assert heading.bounding_box()["y"] >= page.locator(".md-header").bounding_box()["height"]


def test_multivariate_functions_omit_the_scalar_columns(page):
    page.goto("functions/")
    assert get_cells(page, "maxout")[2:7] == get_cells(page, "crelu")[2:7] == [*"––––", "C⁰"]
    assert get_cells(page, "swiglu")[2:7] == [*"––––", "Smooth"]
    assert get_cells(page, "hardmax")[2:7] == ["{0, 1}", *"–––", "Jumps"]
    assert get_cells(page, "gated")[6] == "Smooth with mish"
    assert get_cells(page, "rrelu")[-1].endswith("with no key")


def test_exact_functions_have_an_error_of_zero(page):
    page.goto("functions/")
    for name in ("crelu", "maxout", "split_gate", "relu"):
        assert get_cells(page, name)[7:9] == ["0.0", "0.0"]


def test_the_sort_order_survives_back_and_reload(page):
    page.goto("functions/")
    names = page.locator(".sortable td:first-child")
    unsorted = names.all_inner_texts()
    page.get_by_role("button", name="Smoothness").click()
    page.get_by_role("button", name="Gradient, ULP").dblclick()
    expected = names.all_inner_texts()
    assert expected != unsorted
    names.first.get_by_role("link").click()
    page.wait_for_url(f"**/{expected[0]}/")
    for navigate in (page.go_back, page.reload):
        navigate()
        expect(names).to_have_text(expected)
        expect(page.locator("[aria-sort=descending]")).to_have_text("Gradient, ULP")
