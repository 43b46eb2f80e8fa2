"""The commands that the docs give can be pasted, and their pages are named consistently."""

import re

from tools.site import ROOT, install
from tools.site.site import read_source_pages

from .requirements import PROJECT

TEXTS = {f"docs/{page}": text for page, text in read_source_pages().items()}
TEXTS["README.md"] = (ROOT / "README.md").read_text("utf-8")
REPOSITORY_URL = "https://example.com/someone/jact"


def test_a_shell_block_holds_one_command_and_no_comment():
    fence = re.compile(r"```(?:sh|bash|shell|console)\n(.*?)\n *```", re.DOTALL)
    blocks = [block for text in TEXTS.values() for block in fence.findall(text)]
    assert blocks
    assert [block for block in blocks if "\n" in block or "#" in block] == []


def test_every_extra_and_group_that_a_page_names_exists():
    text = "".join(TEXTS.values())
    extras = {*re.findall(r'"\.\[([\w-]+)\]"', text), *re.findall(r"install_extra (\w+)", text)}
    assert {"plot", "test"} <= extras <= PROJECT["project"]["optional-dependencies"].keys()
    assert set(re.findall(r"--group ([\w-]+)", text)) == PROJECT["dependency-groups"].keys()


def test_a_published_site_installs_from_its_repository(monkeypatch):
    monkeypatch.setenv("REPOSITORY_URL", REPOSITORY_URL)
    assert f"]({REPOSITORY_URL})" in install.render_instructions()
    assert f"\npip install git+{REPOSITORY_URL}\n" in install.render_instructions()
    assert f'\npip install "jact[plot] @ git+{REPOSITORY_URL}"\n' in install.render_command("plot")
    assert "REPOSITORY_URL: " in (ROOT / ".github/workflows/pages.yml").read_text()


def test_a_local_site_says_where_to_run_pip(monkeypatch):
    monkeypatch.delenv("REPOSITORY_URL", raising=False)
    assert re.search(
        r"in the root directory of a clone.*\npip install \.\n", install.render_instructions(), re.S
    )
    assert '\npip install ".[plot]"\n' in install.render_command("plot")


def test_the_first_page_warns_of_the_package_on_pypi(page):
    page.goto("./")
    page.get_by_role("link", name="Get started").click()
    assert "on PyPI is an unrelated project" in page.locator(".warning").inner_text()
    assert page.locator("article pre").first.inner_text().startswith("pip install ")


def test_capitalised_link_text_matches_the_target_pages_heading():
    # Excludes the home page's buttons, and lower-case link text, which is part of a sentence.
    named = re.compile(r"\[([A-Z][a-z]+\b[^]]*)\]\(([\w./-]+\.md)\)(?!{)")
    links = [(name, *link) for name, text in TEXTS.items() for link in named.findall(text)]
    assert links

    def read_heading(name, path):
        return re.search(r"^# (.*)", ((ROOT / name).parent / path).read_text("utf-8"), re.M)[1]

    assert [(name, title) for name, title, path in links if title != read_heading(name, path)] == []
