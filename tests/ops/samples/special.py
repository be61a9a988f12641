from scipy import special

from tests.ops.samples import ANY, UNIT, Row, unary

ROWS = [
    *(unary(name, getattr(special, name), kinds="biuf") for name in ("erf", "erfc", "i0", "i1", "i0e", "i1e")),
    unary("erfinv", special.erfinv, UNIT, kinds="biuf"),
    unary("lgamma", special.gammaln, kinds="biuf"),
    unary("digamma", special.digamma, kinds="biuf"),
    Row("polygamma(2, x)", lambda x: special.polygamma(2, x), x=ANY, kinds="uf", floating=True),
]
