"""Draws the README's plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure


def plot_throughput(
    path: Path, title: str, names: Sequence[str], speeds: Mapping[int, Sequence[Sequence[float]]]
) -> None:
    """`speeds` has, for each number of streams, the rounds of each name."""
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    streams = list(speeds)
    lines = zip(*speeds.values(), strict=True)
    for name, marker, points in zip(names, "os^", lines, strict=True):
        axes.plot(streams, [median(rounds) for rounds in points], marker=marker, label=name)
        axes.fill_between(streams, [*map(min, points)], [*map(max, points)], alpha=0.15)
    axes.set_xscale("log", base=2)
    axes.set_xticks(streams, map(str, streams))
    axes.set(title=title, xlabel="Streams", ylabel="Decoded tokens a second", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False, loc="upper left")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
