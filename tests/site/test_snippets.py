"""The marker comments that insert a block's results into its page."""

import pytest

from tools.site import snippets

GUIDE = """
```python
import matplotlib.pyplot as plt
x = 2
```

=== "A tab"

    ```python
    print("<b>", x)
    plt.plot([0, x])
    plt.show()
    ```

    <!-- output -->

    <!-- figure: A [line] -->

````markdown
```python
raise SystemExit
```
<!-- output -->
````
"""


def test_markers_are_replaced_by_the_results_of_the_preceding_block():
    files = snippets.run_page("guides/a.md", GUIDE)
    page = files.pop("guides/a.md")
    assert "\n    <b> 2\n    ```" in page
    assert "![A &#91;line&#93;](../figures/guides/a-1-dark.svg#only-dark)" in page
    light, dark = files.values()
    assert light != dark
    assert snippets.run_page("guides/a.md", GUIDE)["figures/guides/a-1-light.svg"] == light


def test_a_figure_that_a_script_would_not_show_raises():
    with pytest.raises(ValueError, match=r"calls plt\.show\(\)"):
        snippets.run_page("a.md", GUIDE.replace("plt.show()", ""))


def test_a_traceback_gives_the_line_number_in_the_page():
    with pytest.raises(ZeroDivisionError) as caught:
        snippets.run_page("a.md", "Text\n\n```python\n1 / 0\n```\n\n<!-- output -->\n")
    assert caught.traceback[-1].lineno + 1 == 4


@pytest.mark.parametrize("marker", ["output", "table", "figure: Nothing"])
def test_a_marker_without_a_result_raises(marker):
    with pytest.raises(ValueError, match=r"a\.md"):
        snippets.run_page("a.md", f"```python\npass\n```\n\n<!-- {marker} -->\n")
