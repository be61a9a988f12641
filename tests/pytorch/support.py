"""What the tests of `assert_correct` share."""

import pytest

import tcalc


def fails(match, *arguments, **options):
    with pytest.raises(AssertionError, match=match):
        tcalc.assert_correct(*arguments, **options)
