from tests.interpreter.random_sources import try_one


def test_any_program_gives_a_result_or_a_tcalc_error():
    assert 200 < sum(map(try_one, range(1200))) < 1000
