import re

import pytest
from outputs import EXAMPLE, PAGES, ROOT, with_outputs

import econbayes as eb

TEXTS = {page: page.read_text(encoding="utf-8") for page in [*PAGES, ROOT / "CHANGELOG.md"]}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", EXAMPLE.sub("", TEXTS[page]), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(TEXTS[page])], ids=lambda page: page.name)
def test_a_pages_code_runs_without_a_warning_and_its_outputs_are_shown(page):
    """Their digits differ between machines, so only their presence is compared. `make outputs` renews them."""
    old, new = (
        [bool(output) for _, output in EXAMPLE.findall(text)] for text in (TEXTS[page], with_outputs(TEXTS[page]))
    )
    assert old == new


@pytest.mark.parametrize("page", TEXTS, ids=lambda page: page.name)
def test_a_pages_links_lead_to_pages_and_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", EXAMPLE.sub("", TEXTS[page]))
    targets = [((page.parent / name).resolve() if name else page, anchor) for name, anchor in links]
    assert [file.name for file, _ in targets if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in targets if anchor and anchor not in anchors_of(file)] == []


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: econbayes\.(\w+)$", TEXTS[ROOT / "docs" / "reference.md"], re.M)
    assert set(listed) == set(eb.__all__) - {"__version__"}
