"""Prints the benchmark's tables, and writes them and the chart into the docs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tools import ROOT

PAGE = ROOT / "docs" / "speed.md"
CHART = PAGE.with_suffix(".svg")


@dataclass
class Table:
    columns: Sequence[str]
    lines: list[str] = field(default_factory=list)
    misses: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        print()
        self.add(*self.columns)
        self.add(*("---" for _ in self.columns))

    def add(self, *cells: str) -> None:
        self.lines.append(f"| {' | '.join(cells)} |")
        print(self.lines[-1], flush=True)

    def rows(self) -> int:
        return len(self.lines[2:])

    def at_most(self, what: str, figure: float, limit: float, style: str = ".2f") -> str:
        """The figure as a cell. One that is past its limit, or NaN, is noted as a miss."""
        if not figure <= limit:
            self.misses.append(f"{what} is {figure:.3g}, and should be at most {limit:.3g}")
        return format(figure, style)

    def at_least(self, what: str, figure: float, limit: float, style: str = ".2f") -> str:
        if not figure >= limit:
            self.misses.append(f"{what} is {figure:.3g}, and should be at least {limit:.3g}")
        return format(figure, style)

    def write(self, part: str) -> None:
        """Replaces the table that follows the comment with the part's name."""
        pattern = re.compile(rf"(<!-- {part} -->\n\n)(?:\|.*\n)*")
        text = PAGE.read_text(encoding="utf-8")
        text, count = pattern.subn(lambda match: match[1] + "\n".join(self.lines) + "\n", text)
        if count != 1:
            raise ValueError(f"{PAGE.name} has no place for the table {part!r}")
        PAGE.write_text(text, encoding="utf-8")


def write_chart(ratios: Mapping[str, Mapping[str, float]]) -> None:
    """`ratios` has, for each runner, each model's time over that of the faster peer."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 9})
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(ratios)
    colours = ["#0b6bcb", "#8a8f98", "#c4c8cf"]
    for number, (runner, by_model) in enumerate(ratios.items()):
        places = [model + (number + 0.5) * width - 0.4 for model in range(len(by_model))]
        bars = axes.bar(places, list(by_model.values()), width, label=runner, color=colours[number])
        axes.bar_label(bars, fmt="%.2f", fontsize=7)
        axes.set_xticks(range(len(by_model)), list(by_model))
    axes.set_ylabel("Time over the faster peer's")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=len(ratios), loc="upper left")
    figure.savefig(CHART, metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
