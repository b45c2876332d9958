"""Draws docs/performance.svg from a table of docs/performance.md. It needs Matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
COLOURS = {"rawbuf": "#0072b2", "memcpy": "#999999", "warm stock": "#e69f00", "stock": "#d55e00"}
BAR = 0.2


def device_put_table() -> list[dict[str, str]]:
    table = next(
        block for block in PAGE.read_text().split("\n\n") if block.startswith("| device_put")
    )
    lines = [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()]
    return [dict(zip(["name", *lines[0][1:]], cells, strict=True)) for cells in lines[2:]]


def main() -> None:
    rows = [row for row in device_put_table() if row["memcpy"]]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rawbuf"})
    figure, axes = plt.subplots(figsize=(8, 5), layout="constrained")
    for at, (name, colour) in enumerate(COLOURS.items()):
        places = [index + (at - 1.5) * BAR for index in range(len(rows))]
        speeds = [float(row[name].split()[0]) for row in rows]
        axes.barh(places, speeds, BAR, color=colour, label=name)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel("GB/s of host bytes")
    figure.legend(loc="outside upper right", ncols=len(COLOURS))
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None})


if __name__ == "__main__":
    main()
