"""Fourier transforms, convolution, polynomials and correlation."""

import numpy as np

from tests.ops.samples import ANY, OTHER, Row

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
]
