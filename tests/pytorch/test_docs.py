import pytest

from tests.manual import WITH_PYTORCH, run_page


@pytest.mark.parametrize("page", WITH_PYTORCH, ids=lambda page: page.name)
def test_examples(page):
    run_page(page)
