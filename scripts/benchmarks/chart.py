"""The README's chart."""

from __future__ import annotations


def draw(leads: dict[str, float], path: str) -> None:
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams.update(
        {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "tcalc", "font.family": "sans-serif"}
    )
    figure, axes = pyplot.subplots(figsize=(7.2, 0.6 + 0.21 * len(leads)), layout="constrained")
    bars = axes.barh(
        list(leads), list(leads.values()), color=["#2a7ab0" if x >= 1 else "#c9622b" for x in leads.values()]
    )
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="#444444", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("tcalc's speed over the fastest of NumPy, numexpr, PyTorch and JAX")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
