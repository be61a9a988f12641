import mpmath
import numpy as np
from scipy import special

from tests.ops.samples import ANY, UNIT, Extreme, Row, unary

ROWS = [
    *(unary(name, getattr(special, name), kinds="biuf") for name in ("erf", "erfc", "i0", "i1", "i0e", "i1e")),
    unary("erfinv", special.erfinv, UNIT, kinds="biuf"),
    unary("lgamma", special.gammaln, kinds="biuf"),
    unary("gamma", special.gamma, kinds="uf"),
    unary("sinc", np.sinc, kinds="if"),
    unary("digamma", special.digamma, kinds="biuf"),
    Row("polygamma(2, x)", lambda x: special.polygamma(2, x), x=ANY, kinds="uf", floating=True),
]

EXTREMES = [
    Extreme("gamma(x)", lambda x: [mpmath.gamma(float(v)) for v in x], x=[171.5, 1e-300, -150.5, -3 + 1e-9], ulp=16),
    Extreme("gamma(x)", [np.inf, -np.inf, np.nan, np.inf], x=[0, -0.0, -2, 172]),
    Extreme(
        "sinc(x)", lambda x: [mpmath.sincpi(float(v)) for v in x], x=[0, 1e-320, 0.49, 1 + 1e-12, 1e15 + 0.5, 1e308]
    ),
    Extreme("grad(grad(sinc(x), x), x)", [-(np.pi**2) / 3] * 2 + [0], x=[0, 1e-9, np.inf]),
    Extreme("polygamma(170, x)", lambda x: [mpmath.psi(170, float(v)) for v in x], x=[40.0, 50, 70, 1000], ulp=64),
    Extreme("polygamma(20, x)", lambda x: mpmath.psi(20, float(x[()])), x=1e16, ulp=16),
]
