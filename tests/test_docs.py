"""The README and the manual say what tcalc does. tests/pytorch has the pages that need PyTorch."""

import re

import pytest

from tests.manual import PAGES, WITH_PYTORCH, run_page


@pytest.mark.parametrize("page", [page for page in PAGES if page not in WITH_PYTORCH], ids=lambda page: page.name)
def test_examples(page):
    run_page(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    assert [link for link in re.findall(r"\]\(([^)#:]+)[)#]", prose) if not (page.parent / link).exists()] == []
