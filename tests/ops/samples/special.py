import mpmath
from scipy import special

from tests.ops.samples import ANY, UNIT, Extreme, Row, unary

ROWS = [
    *(unary(name, getattr(special, name), kinds="biuf") for name in ("erf", "erfc", "i0", "i1", "i0e", "i1e")),
    unary("erfinv", special.erfinv, UNIT, kinds="biuf"),
    unary("lgamma", special.gammaln, kinds="biuf"),
    unary("digamma", special.digamma, kinds="biuf"),
    Row("polygamma(2, x)", lambda x: special.polygamma(2, x), x=ANY, kinds="uf", floating=True),
]

EXTREMES = [
    Extreme("polygamma(170, x)", lambda x: [mpmath.psi(170, float(v)) for v in x], x=[40.0, 50, 70, 1000], ulp=64),
    Extreme("polygamma(20, x)", lambda x: mpmath.psi(20, float(x[()])), x=1e16, ulp=16),
]
