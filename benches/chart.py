"""The chart of instructions per call."""

from pathlib import Path

import matplotlib
from cases import SET
from matplotlib.figure import Figure
from per_call import Costs


def draw(costs: Costs, path: Path) -> None:
    server, cost = next(iter(costs.items()))
    ratios = {case.name.replace("`", ""): spent / cost[SET] for case, spent in cost.items()}
    figure = Figure(figsize=(8, 7), layout="constrained")
    axes = figure.subplots()
    colours = ["#c0392b" if name.startswith(("RL.", "CL.")) else "#95a5a6" for name in ratios]
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color=colours), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.6, zorder=0)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"Server instructions per call, as a multiple of SET ({server}). Less is better.")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "redis-rl"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
