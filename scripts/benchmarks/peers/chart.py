"""The README's chart."""

from __future__ import annotations

from scripts.benchmarks.peers.heats import EAGER_OR_JAX, Heat

_TICKS = (0.5, 1, 2, 4, 8, 16)


def draw(kinds: dict[str, list[Heat]], path: str) -> None:
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams.update(
        {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "tcalc", "font.family": "sans-serif"}
    )
    labels, heats = [], {}
    for kind, group in kinds.items():
        labels.append(kind)
        for heat in group:
            heats[len(labels)] = heat
            labels.append(heat.name)
    figure, axes = pyplot.subplots(figsize=(7.6, 0.9 + 0.17 * len(labels)), layout="constrained")
    leads = [heat.lead() for heat in heats.values()]
    colours = ["#2a7ab0" if lead >= 1 else "#c9622b" for lead in leads]
    bars = axes.barh(list(heats), [lead - 1 for lead in leads], left=1, color=colours)
    without = [heat.lead(peers=EAGER_OR_JAX) for heat in heats.values()]
    (dots,) = axes.plot(without, list(heats), "o", color="#222222", markersize=3)
    figure.legend(
        [bars, dots],
        ["over the fastest of NumPy, PyTorch, JAX and torch.compile", "without torch.compile"],
        loc="outside upper right",
        ncols=2,
        frameon=False,
    )
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [f"{tick:g}×" for tick in _TICKS])
    axes.minorticks_off()
    axes.grid(axis="x", color="#dddddd")
    axes.set_axisbelow(True)
    axes.axvline(1, color="#444444", linewidth=0.8)
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(axis="y", length=0)
    for row, label in enumerate(axes.get_yticklabels()):
        label.set_fontweight("normal" if row in heats else "bold")
    axes.set_ylim(len(labels) - 0.3, -0.7)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel("tcalc's speed")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
