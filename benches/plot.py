"""Draws docs/performance.svg from a table of docs/performance.md. It needs Matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
COLOURS = {"rawbuf": "#0072b2", "the usual way": "#999999"}
BAR = 0.4


def whole_jobs() -> list[list[str]]:
    table = next(block for block in PAGE.read_text().split("\n\n") if block.startswith("| Job |"))
    lines = table.replace("`", "").splitlines()[2:]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def main() -> None:
    names, *speeds, _ratios = zip(*whole_jobs(), strict=True)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rawbuf"})
    figure, axes = plt.subplots(figsize=(8, 5), layout="constrained")
    for at, (name, colour) in enumerate(COLOURS.items()):
        places = [index + (at - 0.5) * BAR for index in range(len(names))]
        axes.barh(places, [*map(float, speeds[at])], BAR, color=colour, label=name)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel("GB/s, on two CPU cores")
    axes.legend(loc="lower right")
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None})


if __name__ == "__main__":
    main()
