"""Shortcuts in precision that a kernel's author may choose. Each fails until it is allowed, and is named meanwhile."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tcalc.diagnose.check.formats import BFLOAT16, COMPUTE_FORMATS, FLOAT16, FLOAT32, TF32, NumberFormat
from tcalc.diagnose.check.models import Formats, Model, models_for
from tcalc.errors import TcalcError
from tcalc.graph.kinds import ELEMENTS, Composite, Product
from tcalc.ops.leaves import STORED
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.representation.narrow_floats import NARROW


class Shortcut(NamedTuple):
    cause: str
    """What a report calls it. `{}` is the half type."""
    applies: Callable[[Formats], bool]
    taken: Callable[[Model, Formats], Model]


def _has_sums(formats: Formats) -> bool:
    is_half = formats.own.digits < FLOAT32.digits
    ops = {node.op for node in formats.order}
    return is_half and any(op.adds or (op.over != ELEMENTS and (op.wraps or isinstance(op, Composite))) for op in ops)


def _has_products(formats: Formats) -> bool:
    return any(isinstance(node.op, Product) for node in formats.order)


def _has_byte_products(formats: Formats) -> bool:
    is_narrow = (node.op is NARROW or (node.op is STORED and node.params["store"].stored_as) for node in formats.order)
    return any(is_narrow) and _has_products(formats)


def _has_functions(formats: Formats) -> bool:
    return any(
        isinstance(op := node.op, Composite) or op.cost > Elementwise.CHEAP or op.textbook for node in formats.order
    )


STOCHASTIC = "stochastic-rounding"
SHORTCUTS = {
    STOCHASTIC: Shortcut(
        "stochastic rounding",
        lambda formats: bool(formats.stored and formats.stored.digits < FLOAT32.digits),
        lambda model, _: model._replace(is_stochastic=True),
    ),
    "fast-accumulation": Shortcut(
        "8-bit products whose total is never promoted",
        _has_byte_products,
        lambda model, _: model._replace(promotes=False),
    ),
    "fast-math": Shortcut(
        "fast math such as tanh.approx",
        _has_functions,
        lambda model, _: model._replace(approximates=True),
    ),
    "half-accumulation": Shortcut(
        "an accumulator in {}",
        _has_sums,
        lambda model, formats: model._replace(accumulator=formats.own),
    ),
}


class Allowance(NamedTuple):
    """What a kernel may do beyond the defaults."""

    compute: NumberFormat | None = None
    allow: tuple[str, ...] = ()

    @classmethod
    def named(cls, compute: str | None, allow: Iterable[str] = ()) -> Allowance:
        if compute is not None and compute not in COMPUTE_FORMATS:
            raise TcalcError(f"compute must be one of {', '.join(COMPUTE_FORMATS)}, not {compute!r}")
        allow = list(allow)
        if unknown := [name for name in allow if not isinstance(name, str) or name not in SHORTCUTS]:
            raise TcalcError(f"allow takes {', '.join(sorted(SHORTCUTS))}, and not {unknown[0]!r}")
        return cls(COMPUTE_FORMATS[compute] if compute else None, tuple(sorted(set(allow))))

    @property
    def keywords(self) -> dict[str, Any]:
        keywords = {"compute": self.compute and self.compute.name, "allow": list(self.allow)}
        return {name: value for name, value in keywords.items() if value}

    def joined(self, other: Allowance) -> Allowance:
        computes = filter(None, (self.compute, other.compute))
        compute = min(computes, key=lambda each: (each.digits, each.largest), default=None)
        return Allowance(compute, tuple(sorted({*self.allow, *other.allow})))

    def models(self, formats: Formats) -> list[Model]:
        """From the tightest to the loosest."""
        models = models_for(formats, self.compute)
        loosest = models[-1]
        for shortcut in map(SHORTCUTS.__getitem__, self.allow):
            loosest = shortcut.taken(loosest, formats) if shortcut.applies(formats) else loosest
        return models if loosest == models[-1] else [*models, loosest]

    def next_steps(self, formats: Formats) -> Iterator[tuple[Allowance, str]]:
        """Each allowance that has one more shortcut, with what to call that. The finest come first."""
        for name, shortcut in SHORTCUTS.items():
            # Stochastic rounding is known by its own mark. As a guess it would explain any error just past the limit.
            if name not in (*self.allow, STOCHASTIC) and shortcut.applies(formats):
                yield self.joined(Allowance(None, (name,))), shortcut.cause.format(formats.own)
        now = self.models(formats)[-1].coarsest
        # Only a product gives more digits than its operands have.
        may_be_narrower = _has_products(formats) and formats.own.digits > TF32.digits
        for steps in (FLOAT32, TF32, FLOAT16, BFLOAT16):
            if steps is formats.stored or (may_be_narrower and steps.digits < now.digits):
                yield self._replace(compute=steps), f"{steps} rounding"
