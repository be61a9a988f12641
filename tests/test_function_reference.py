from scripts.functions import PAGE, page


def test_the_function_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8").splitlines() == page().splitlines(), "run scripts/functions"
