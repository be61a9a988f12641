"""Convolutions and pooling. The references visit one window and one tap at a time."""

import numpy as np

from tests.ops.samples import VECTOR, Extreme, Row

FLOATS = {"kinds": "f", "orders": 1, "empty": False}


def block(*shape):
    """Distinct sixteenths, in no order."""
    size = np.prod(shape)
    return (np.random.default_rng(size).permutation(size).reshape(shape) - size // 2) / 16 + 1 / 32


def taps(counts, kernel, lengths, stride, padding, dilation):
    """Each window, tap and place in the input where that is no padding, as indices after the batch and channels."""
    for window in np.ndindex(*counts):
        for tap in np.ndindex(*kernel):
            place = np.multiply(window, stride) + np.multiply(tap, dilation) - padding
            if np.all((place >= 0) & (place < lengths)):
                yield (..., *window), (..., *tap), (..., *place)


def block_diagonal(w, groups):
    dense = np.zeros((len(w), groups, *w.shape[1:]), w.dtype)
    dense[np.arange(len(w)), np.arange(len(w)) * groups // len(w)] = w
    return dense.reshape(len(w), -1, *w.shape[2:])


def conv(x, w, counts, stride=1, padding=0, dilation=1, groups=1):
    w, y = block_diagonal(w, groups), np.zeros((*x.shape[: -len(counts) - 1], len(w), *counts), x.dtype)
    for window, tap, place in taps(counts, w.shape[2:], x.shape[-len(counts) :], stride, padding, dilation):
        y[window] += x[place] @ w[tap].T
    return y


def conv_transpose(y, w, lengths, stride=1, padding=0, dilation=1, groups=1):
    w = block_diagonal(w, groups)
    x = np.zeros((*y.shape[: -len(lengths) - 1], w.shape[1], *lengths), y.dtype)
    for window, tap, place in taps(y.shape[-len(lengths) :], w.shape[2:], lengths, stride, padding, dilation):
        x[place] += y[window] @ w[tap]
    return x


def pool(fold, x, counts, kernel, stride, padding=0, dilation=1):
    windows = {}
    for window, _, place in taps(counts, kernel, x.shape[-len(counts) :], stride, padding, dilation):
        windows.setdefault(window, []).append(x[place])
    folded = np.stack([fold(elements, axis=0) for elements in windows.values()], -1)
    return folded.reshape(*folded.shape[:-1], *counts)


ROWS = [
    Row(
        'conv1d(x, w, b, padding="same")',
        lambda x, w, b: conv(x, w, [5], padding=1) + b[:, None],
        x=block(2, 1, 5),
        w=block(3, 1, 4),
        b=VECTOR,
        kinds="ifc",
        empty=False,
    ),
    Row(
        "conv2d(x, w, None, 2, (1, 0), (1, 2), 2)",
        lambda x, w: conv(x, w, [2, 2], 2, [1, 0], [1, 2], 2),
        x=block(1, 2, 3, 6),
        w=block(4, 1, 3, 2),
        **FLOATS,
    ),
    Row(
        "conv2d(x, w)",  # more filters than windows, so that the batch shares one product
        lambda x, w: conv(x, w, [2, 1]),
        x=block(3, 2, 3, 2),
        w=block(4, 2, 2, 2),
        **FLOATS,
    ),
    Row("conv3d(x, w)", lambda x, w: conv(x, w, [1, 2, 2]), x=block(2, 2, 2, 3), w=block(1, 2, 2, 1, 2), **FLOATS),
    Row(
        "conv_transpose1d(x, w, stride=3, padding=1, output_padding=2)",
        lambda x, w: conv_transpose(x, w, [8], 3, 1),
        x=block(2, 3),
        w=block(2, 2, 2),
        kinds="fc",
        empty=False,
    ),
    Row(
        "conv_transpose2d(x, w, None, 2, 1, 1, 2, (2, 1))",
        lambda x, w: conv_transpose(x, w, [4, 4], 2, 1, [2, 1], 2),
        x=block(1, 2, 2, 2),
        w=block(2, 2, 2, 3),
        **FLOATS,
    ),
    Row(
        "conv_transpose3d(x, w)",
        lambda x, w: conv_transpose(x, w, [2, 3, 2]),
        x=block(1, 1, 2, 2),
        w=block(1, 2, 2, 2, 1),
        **FLOATS,
    ),
    Row("max_pool1d(x, 2, 1, 1, 2)", lambda x: pool(np.max, x, [4], [2], 1, 1, 2), x=block(2, 4), kinds="biuf"),
    Row(
        "max_pool2d(x, 3, 2, 1, ceil_mode=True)",
        lambda x: pool(np.max, x, [3, 2], [3, 3], 2, 1),
        x=block(1, 2, 4, 3),
        **FLOATS,
    ),
    Row("max_pool3d(x, 2)", lambda x: pool(np.max, x, [1, 1, 2], [2, 2, 2], 2), x=block(1, 2, 3, 4), **FLOATS),
    Row("avg_pool1d(x, 3, 2, 1)", lambda x: pool(np.sum, x, [2], [3], 2, 1) / 3, x=block(2, 4), kinds="ifc"),
    Row(
        "avg_pool2d(x, 3, 2, 1, True, False)",
        lambda x: pool(np.mean, x, [3, 2], [3, 3], 2, 1),
        x=block(1, 2, 4, 3),
        **FLOATS,
    ),
    Row(
        "avg_pool3d(x, (1, 2, 2), divisor_override=3)",
        lambda x: pool(np.sum, x, [2, 1, 2], [1, 2, 2], [1, 2, 2]) / 3,
        x=block(1, 2, 3, 4),
        **FLOATS,
    ),
    Row("convolve(v, x)", lambda v, x: np.convolve(v, x), v=VECTOR, x=block(5), kinds="biufc"),
    Row('correlate(v, x, "same")', lambda v, x: np.correlate(v, x, "same"), v=block(2), x=block(5), orders=1),
]

TIED = [[-np.inf, -np.inf, 0, 0, np.nan, 7, np.nan]]
EXTREMES = [
    Extreme("avg_pool1d(x, 2)", [[1.6e308]], x=[[1.5e308, 1.7e308]]),
    Extreme("avg_pool1d(x, 3, 3, 0, True)", [[1, 1]], x=np.ones((1, 5), "float32"), ulp=0),
    Extreme("max_pool1d(x, 3, 2, 1)", [[-np.inf, 0, np.nan, np.nan]], x=TIED),
    Extreme("max_pool1d(x, 3, 2, 1, return_indices=True)[1]", [[0, 2, 4, 6]], x=TIED, dtype="int64"),
    Extreme("grad(max_pool1d(x, 3, 2, 1), x)", [[1, 0, 1, 0, 1, 0, 1]], x=TIED),
    Extreme("max_pool1d(x, 2, 2, 1)", [[-(2**63), 2**63 - 1]], x=[[-(2**63), 2**63 - 2, 2**63 - 1]]),
    Extreme("conv1d(x, x[None])", [[3000]], x=np.ones((1, 3000), "float16"), ulp=0),
    Extreme("convolve(x, [1, 1])", [2**60, 2**60 + 1, 1], x=[2**60, 1]),
]
