"""The layers of neural networks where the table of samples does not reach: masks, notes and errors."""

import numpy as np
import pytest

from tcalc import TcalcError
from tests.ops.linalg.test_decompositions import with_notes
from tests.support import assert_matches, evaluate


@pytest.mark.parametrize("mask", ["[[True, False], [False, False]]", "[[0, -inf], [-inf, -inf]]"])
def test_a_masked_key_counts_for_nothing_and_a_masked_query_gives_zeros(calc, mask):
    source = f"y = scaled_dot_product_attention(q, k, v, {mask}); (y, grad(y, v))"
    y, slope = calc(source, q=np.ones((2, 1)), k=np.array([[1], [np.inf]]), v=np.array([[3.0], [5]]))
    assert_matches(y, [[3.0], [0]])
    assert_matches(slope, [[1.0], [0]])


def test_an_ignored_label_leaves_its_logits_out(calc):
    x = np.array([[0, 0], [np.nan, 1]])
    assert_matches(calc("cross_entropy(x, [1, 7], ignore_index=7)", x=x), np.log(2))


def test_training_statistics_that_pytorch_would_update_get_a_note():
    assert "does not update" in with_notes("batch_norm(eye(2), zeros(2), ones(2), training=True)")[1]


def test_a_convolution_of_an_empty_batch():
    y, slope = evaluate("y = conv2d(x, w); (y, grad(y, w))", x=np.ones((0, 2, 4, 4)), w=np.ones((3, 2, 2, 2)))
    assert y.shape == (0, 3, 3, 3)
    assert_matches(slope, np.zeros((3, 2, 2, 2)))


@pytest.mark.parametrize(
    "call, message",
    [
        ("conv2d(ones((1, 8, 8, 3)), ones((4, 3, 3, 3)))", "channels come before"),
        ("conv2d(ones((8, 8)), ones((1, 1, 3, 3)))", "height, width"),
        ("conv1d(ones((1, 2)), ones((1, 1, 3)))", "does not fit"),
        ("conv1d(ones((2, 5)), ones((3, 1, 3)), groups=2)", "equal groups"),
        ("conv1d(ones((1, 5)), ones((2, 1, 3)), [1])", "bias"),
        ('conv1d(ones((1, 5)), ones((1, 1, 3)), stride=2, padding="same")', "stride of 1"),
        ("conv1d(ones((1, 5)), ones((1, 1, 3)), stride=0)", "at least 1"),
        ("conv_transpose1d(ones((1, 5)), ones((1, 1, 3)), output_padding=1)", "less than the stride"),
        ("max_pool2d(ones((1, 4, 4)), (2, 2, 2))", "one number or 2"),
        ("max_pool1d(ones((1, 1)), 2, 1, 1, 2)", "nothing but padding"),
        ("avg_pool1d(ones((1, 4)), 2, padding=2)", "half of a window"),
        ("linear(ones((5, 2)), ones((2, 3)))", "other way round"),
        ("layer_norm(ones((2, 3)), 2)", "normalized_shape"),
        ("group_norm(ones((1, 3)), 2)", "equal groups"),
        ("batch_norm(ones((2, 3)), None, None)", "training=True"),
        ("cross_entropy(ones((2, 3)), [0, 3])", "from 0 to 2"),
        ("cross_entropy(ones((2, 5, 7)), zeros((2, 5)))", "along axis 1"),
        ("one_hot([0.5, 1])", "whole number"),
        ("scaled_dot_product_attention(eye(2), eye(2), eye(2), int64(eye(2)))", "boolean"),
        ("scaled_dot_product_attention(eye(2), eye(2), eye(2), dropout_p=0.1)", "dropout"),
        ('gelu(1, "fast")', "tanh"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(TcalcError, match=message):
        evaluate(call)
