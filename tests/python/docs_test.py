"""The docs' links, and the code that they point at, exist."""

import re

import pytest
from support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
SOURCE = r"(?:base|bench|client|core|deploy|examples|proto|server|tests|tools)/[\w./-]+"

pytestmark = pytest.mark.skipif(not (ROOT / "server").exists(), reason="needs the sources")
each_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


@each_page
def test_named_sources_exist_and_have_the_names_in_front_of_them(page):
    for name, path in re.findall(rf"(?:`([\w:]+)`\s+\()?`({SOURCE})`", prose_of(page)):
        assert (ROOT / path).exists(), path
        for word in re.findall(r"\w+", name):
            assert re.search(rf"\b{word}\b", (ROOT / path).read_text()), f"{name} in {path}"
