"""The explorer, in Chromium."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from playwright.sync_api import expect

import jact
from jact._core.registry import ACTIVATIONS
from tools.site import views

from .conftest import PHONE, parse_number

RUN_PROGRAMS = """async ([calls, xs]) => {
  const { default: functions } = await import("../assets/explorer/functions.js");
  const { bindParameters } = await import("../assets/explorer/program.js");
  return calls.map(([name, settings]) =>
    xs.map(bindParameters(functions[name], settings))
      .map(({ value, derivative }) => [value, derivative]));
}"""


def get_readings(page):
    return [parse_number(text) for text in page.locator(".reading").all_inner_texts()]


def get_x_field(page):
    return page.get_by_label("At x =")


def add_function(page, name):
    page.get_by_label("Add a function").select_option(name)
    page.get_by_role("button", name="Add", exact=True).click()


def test_every_program_matches_the_librarys_values_and_derivatives(page):
    x = np.concatenate([np.arange(-6, 6.25, 0.25), np.random.default_rng(0).normal(0, 3, 50)])
    x = np.concatenate([x, [-100, -30, -1e-4, 1e-4, 30, 100]])
    calls = [
        (name, {key: values[index] for key, values in views.get_sweeps(name).items()})
        for name, entry in ACTIVATIONS.items()
        if entry.kind == "elementwise"
        for index in (0, -1)
    ]
    page.goto("explorer/")
    results = page.evaluate(RUN_PROGRAMS, [calls, x.tolist()])
    for (name, settings), result in zip(calls, results, strict=True):
        expected = np.transpose(views.make_curve(name, **settings).sample(x))
        np.testing.assert_allclose(result, expected, 1e-9, 1e-12, err_msg=f"{name} {settings}")


def test_readings_update_with_the_pointer_the_mode_and_a_slider(page):
    page.goto("explorer/?show=gelu")
    expect(page.locator(".curve")).to_have_count(1)
    add_function(page, "leaky_relu")
    expect(page.locator(".curve")).to_have_count(2)

    page.locator(".chart").hover(position={"x": 300, "y": 100})
    x = float(get_x_field(page).input_value())
    assert x < 0
    np.testing.assert_allclose(get_readings(page), [jact.gelu(x), jact.leaky_relu(x)], rtol=1e-3)

    page.get_by_text("Derivative", exact=True).click()
    page.get_by_role("slider", name="negative_slope of leaky_relu").press("End")
    np.testing.assert_allclose(get_readings(page), [jax.grad(jact.gelu)(x), 0.5], rtol=1e-3)

    page.get_by_label("Remove gelu").click()
    page.reload()
    expect(page.locator(".entry a")).to_have_text(["leaky_relu"])
    expect(page.get_by_label("Derivative")).to_be_checked()


def test_a_reload_keeps_every_parameter_x_and_the_range(page):
    page.goto("explorer/?show=silu,laplace,gelu")
    page.get_by_role("slider", name="beta of silu").press("End")
    page.get_by_label("Exact mu of laplace").fill("-0.75")
    page.get_by_label("Exact sigma of laplace").fill("0.5")
    page.get_by_label("approximate of gelu").uncheck()
    page.get_by_label("From").fill("-2")
    get_x_field(page).press("Control+a")
    get_x_field(page).press_sequentially("-1.05")
    get_x_field(page).blur()
    functions = [
        partial(jact.silu, beta=4.0),
        partial(jact.laplace, mu=-0.75, sigma=0.5),
        partial(jact.gelu, approximate=False),
    ]
    for _ in range(2):
        expect(get_x_field(page)).to_have_value("-1.05")
        expect(page.get_by_label("From")).to_have_value("-2")
        np.testing.assert_allclose(get_readings(page), [f(-1.05) for f in functions], rtol=4e-4)
        page.reload()


def test_a_pinned_x_ignores_the_mouse(page):
    page.goto("explorer/")
    chart = page.locator(".chart")
    chart.click(position={"x": 200, "y": 100})
    pinned = get_x_field(page).input_value()
    chart.hover(position={"x": 700, "y": 100})
    expect(get_x_field(page)).to_have_value(pinned)
    page.get_by_label("Pinned").uncheck()
    chart.hover(position={"x": 700, "y": 100})
    expect(get_x_field(page)).not_to_have_value(pinned)


def test_a_tap_near_a_tick_selects_its_x(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("explorer/")
    tick = page.locator(".chart text[text-anchor=middle]", has_text=re.compile("^−1$"))
    page.locator(".chart").tap(position={"x": float(tick.get_attribute("x")) + 2, "y": 100})
    expect(get_x_field(page)).to_have_value("-1")
    expect(page).to_have_url(re.compile("x=-1$"))


def swipe_chart(page, dx, dy):
    """Sends real touch events, from the centre of the chart, that the browser can scroll by."""
    box, session = page.locator(".chart").bounding_box(), page.context.new_cdp_session(page)
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for step, event_type in enumerate(["touchStart", *["touchMove"] * 10]):
        point = {"x": x + dx * step / 10, "y": y + dy * step / 10}
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [point]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_a_vertical_swipe_scrolls_the_page_without_moving_x(page):
    page.set_viewport_size(PHONE)
    page.goto("explorer/?x=-1")
    swipe_chart(page, 10, -150)
    page.wait_for_function("scrollY > 50")
    expect(get_x_field(page)).to_have_value("-1")


def test_a_horizontal_swipe_moves_x(page):
    page.set_viewport_size(PHONE)
    page.goto("explorer/?x=-1")
    swipe_chart(page, 100, 5)
    page.wait_for_url(re.compile(r"x=\d"))
    assert float(get_x_field(page).input_value()) > 2


def test_hovering_does_not_pin_x_across_a_reload(page):
    page.goto("explorer/")
    page.locator(".chart").hover(position={"x": 200, "y": 100})
    expect(get_x_field(page)).not_to_have_value("1")
    page.get_by_label("Derivative").press("Space")
    expect(page).to_have_url(re.compile("mode=derivative$"))
    page.reload()
    expect(page.get_by_label("Pinned")).not_to_be_checked()


def test_snakes_beta_follows_alpha_until_it_is_set(page):
    page.goto("explorer/?show=snake&x=-1")
    beta, is_tied = page.get_by_label("Exact beta of snake"), page.get_by_label("beta = alpha")
    page.get_by_label("Exact alpha of snake").fill("2")
    expect(beta).to_have_value("2")
    assert get_readings(page) == [pytest.approx(float(jact.snake(-1.0, 2.0)), 1e-3)]

    beta.fill("1")
    beta.blur()
    page.reload()
    expect(is_tied).not_to_be_checked()
    assert get_readings(page) == [pytest.approx(float(jact.snake(-1.0, 2.0, 1.0)), 1e-3)]

    is_tied.check()
    expect(beta).to_have_value("2")


@pytest.mark.parametrize(
    "query",
    [
        "show=gelu&from=-6&to=-5",
        "show=silu&from=-12&to=-11",
        "show=gelu&from=-30&to=-29",
        "show=identity&from=-90000.01&to=-90000",
        "show=exponential&from=100&to=200",
    ],
)
def test_tick_labels_are_inside_the_chart_and_do_not_overlap(page, query):
    page.set_viewport_size(PHONE)
    page.goto(f"explorer/?{query}")
    width = page.locator(".chart").bounding_box()["width"]
    for anchor in ("end", "middle"):
        extents = page.locator(f".chart text[text-anchor={anchor}]").evaluate_all(
            "labels => labels.map(label => label.getBBox()).map(b => [b.x, b.x + b.width])"
        )
        assert 0 <= np.min(extents) < np.max(extents) <= width
        if anchor == "middle":
            assert (np.diff(np.ravel(extents)) > 0).all()


def test_browsing_the_list_by_keyboard_adds_nothing(page):
    page.goto("explorer/?show=relu")
    page.get_by_label("Add a function").focus()
    for key in ("ArrowDown", "ArrowDown", *"mish", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".entry a")).to_have_text(["relu", "mish"])


@pytest.mark.parametrize(("name", "upper_bound"), [("sine", "0.25"), ("soft_cap", "120")])
def test_the_default_range_is_the_domain_of_the_added_function(page, name, upper_bound):
    page.goto("explorer/")
    add_function(page, name)
    expect(page.get_by_label("to", exact=True)).to_have_value(upper_bound)


@pytest.mark.parametrize(
    ("query", "segment_count"),
    [
        ("show=relu", 1),
        ("show=relu&mode=derivative", 2),
        ("show=hard_shrink&hard_shrink.threshold=0.777", 3),
        ("show=elu&mode=derivative", 1),
        ("show=elu&mode=derivative&elu.alpha=2", 2),
    ],
)
def test_a_curve_is_broken_at_each_jump(page, query, segment_count):
    page.goto(f"explorer/?{query}")
    assert page.locator(".curve").get_attribute("d").count("M") == segment_count
    expect(page.locator("circle.jump")).to_have_count(segment_count - 1)


def test_an_alias_or_another_spelling_is_accepted(page):
    page.goto("explorer/?show=swish,ReLU,Leaky-ReLU")
    expect(page.locator(".entry a")).to_have_text(["silu", "relu", "leaky_relu"])
    expect(page.locator(".explorer .status")).to_be_empty()


def test_invalid_query_parameters_are_reported_as_plain_text(page):
    page.goto("explorer/?show=<b>nope</b>,constructor,log1mexp,celu&x=<i>&from=3&to=1&celu.alpha=0")
    for message in (
        "<b>nope</b>",
        "constructor",
        "x must be a number, not “<i>”",
        "The range needs",
    ):
        expect(page.locator(".explorer .status")).to_contain_text(message)
    expect(page.locator(".curve")).to_have_count(2)
    expect(page.locator(".reading").last).to_have_text("undefined")


@pytest.mark.parametrize(
    "query",
    [
        "show=",
        "show=exponential&from=-1e50&to=1e50&x=1e308",
        "show=exponential,logit&from=-800&to=-700",
        "show=sine,hard_tanh&sine.omega=1e300&hard_tanh.low=5&from=1000&to=1000.001",
    ],
)
def test_an_extreme_view_is_drawn_without_an_error(page, query):
    page.goto(f"explorer/?{query}")
    assert page.locator(".chart .grid").count() >= 4
    assert "NaN" not in page.locator(".chart").inner_html()


def test_a_failed_script_load_keeps_the_url(browser, base_url):
    link = f"{base_url}explorer/?show=silu,relu&silu.beta=4"
    with browser.new_context() as context:
        page = context.new_page()
        page.route("**/functions.js", lambda route: route.abort(), times=1)
        page.goto(link)
        expect(page.get_by_text("reload the page")).to_be_visible()
        expect(page).to_have_url(link)
        page.reload()
        expect(page.locator(".curve")).to_have_count(2)
