"""Fourier transforms, convolution, polynomials and correlation."""

import numpy as np

from tests.ops.samples import ANY, HUGE, LONG, OTHER, VECTOR, Extreme, Row

BLOCK = np.stack([np.hstack([ANY, OTHER[:, :1]]), np.hstack([OTHER, ANY[:, 1:2]]), np.hstack([-ANY, OTHER[:, 2:]])])


def single(dtype):
    """The real result of complex steps."""
    return "float64" if dtype in ("float64", "complex128") else "float32"


def transform(name, *arguments, x=BLOCK, orders=1, **options):
    """The transforms are linear, and built from fft, whose row has the second order."""
    source = f"{name}({', '.join(['x', *map(repr, arguments)])})"
    return Row(source, lambda x: getattr(np.fft, name)(x, *arguments), x=x, orders=orders, **{"empty": False} | options)


ROWS = [
    transform("fft", x=ANY, kinds="biufc", orders=2, empty=True),
    transform("fft", 3, 0, "ortho", x=ANY),
    transform("ifft", x=ANY, kinds="biufc", orders=2, empty=True),
    transform("ifft", 2, -1, "forward", x=ANY, empty=True),
    transform("rfft", kinds="biuf", empty=True),
    transform("irfft", 5, 0, dtype=single),
    transform("hfft", None, -1, "forward", dtype=single),
    transform("ihfft", 5, kinds="f"),
    transform("fftn", kinds="c"),
    transform("ifftn", (2, 5), (2, 0), kinds="c"),
    transform("fft2", kinds="c"),
    transform("ifft2", (-1, 3), kinds="c"),
    transform("rfftn", None, (2, 0), kinds="f"),
    transform("irfftn", kinds="c"),
    transform("rfft2", kinds="f"),
    transform("irfft2", (3, 5), kinds="c"),
    transform("fftshift", kinds="f"),
    transform("ifftshift", 0, kinds="f"),
    Row("fftfreq(5, 0.25)", lambda: np.fft.fftfreq(5, 0.25)),
    Row("fftfreq(4)", lambda: np.fft.fftfreq(4)),
    Row("rfftfreq(4, 3)", lambda: np.fft.rfftfreq(4, 3)),
    Row("polyval(p, x)", lambda p, x: np.polyval(p, x), p=VECTOR, x=ANY, kinds="ifc", empty=False),
    Row("vander(x, 4)", lambda x: np.vander(x, 4), x=VECTOR, kinds="if"),
    Row("polyfit(x, y, 2)", lambda x, y: np.polyfit(x, y, 2), x=ANY.ravel(), y=OTHER.ravel(), empty=False, slack=4),
    Row(
        "polyfit(x, y, 1, w=w, cov=True)[1]",
        lambda x, y, w: np.polyfit(x, y, 1, w=w, cov=True)[1],
        x=VECTOR,
        y=OTHER.T,
        w=abs(ANY[0]),
        kinds="f",
        orders=1,
        empty=False,
    ),
    Row("cov(x, y)", lambda x, y: np.cov(x, y), x=ANY, y=VECTOR, kinds="ifc", empty=False),
    Row(
        "cov(x, rowvar=False, fweights=[1, 3, 2], aweights=w)",
        lambda x, w: np.cov(x, rowvar=False, fweights=[1, 3, 2], aweights=w),
        x=ANY.T,
        w=abs(VECTOR),
        kinds="f",
        empty=False,
    ),
    Row("corrcoef(x, y)", lambda x, y: np.corrcoef(x, y), x=ANY, y=VECTOR, empty=False),
]

EXTREMES = [
    Extreme("ifft(x)", [1.5e308, 0], x=[1.5e308, 1.5e308]),
    Extreme("irfft(x)", [1.5e308, 0], x=[1.5e308, 1.5e308]),
    Extreme("fft(x, norm='forward')", [3e38, 0], x=np.float32([3e38, 3e38])),
    Extreme("cov(x, bias=True)", lambda x: x[0] ** 2, x=[1.2e154, -1.2e154]),
    Extreme("cov(x)", 1, x=[1e15, 1e15 + 1, 1e15 + 2]),
    Extreme("corrcoef(x, y)", [[1, -1], [-1, 1]], x=[1e300, 2e300, 3e300], y=[3e-300, 2e-300, 1e-300]),
    Extreme("polyfit(x, x^2 / 2^600, 2)[0]", 2.0**-600, x=np.array([-1, 0, 1, 2]) * 2.0**500, ulp=16),
    Extreme("polyval([2, 1], x)", [np.inf, -np.inf], x=[np.inf, -np.inf]),
    Extreme("polyval(p, 2)", 600, p=np.uint8([200, 200])),
    Extreme("polyval([1, 0, 0], x)", [40000], x=np.uint8([200])),
    Extreme("cov(x[:2], x[2:])", [[4704.5, 1988.5], [1988.5, 840.5]], x=LONG),
    Extreme("corrcoef(x, -x)", [[1, -1], [-1, 1]], x=HUGE),
    Extreme("cov(zeros(0))", np.nan),
    Extreme("convolve([1, 2, 3], x)", [1, np.inf, np.inf, np.inf], x=[1, np.inf]),
    Extreme("correlate([1, 2, 3], x, 'same')", [3, np.nan, np.nan], x=[np.nan, 1, 1]),
]
