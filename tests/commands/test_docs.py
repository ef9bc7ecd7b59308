import re
from pathlib import Path

import pytest

from rules.catalogue.file import read_catalogue
from tradewind.reference import reference_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_reference_page_is_current():
    assert (ROOT / "docs/reference.md").read_text() == reference_page(), "run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_links_lead_somewhere_and_its_catalogues_are_valid(page):
    text = page.read_text()
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.DOTALL)
    links = [link for link in re.findall(r"\]\(([^)#]+)", prose) if "://" not in link]
    assert [link for link in links if not (page.parent / link).exists()] == []
    for catalogue in re.findall(r"```yaml\n((?:hosts|destinations|groups):\n.*?)```", text, re.DOTALL):
        read_catalogue(catalogue.encode())
