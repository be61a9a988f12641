from tests.interpreter.random_sources import try_one


def test_any_program_gives_a_result_or_a_tcalc_error():
    assert 120 < sum(map(try_one, range(900))) < 750


def test_so_do_statements():
    assert 30 < sum(try_one(seed, has_statements=True) for seed in range(400)) < 350
