"""Draws the README's chart from the tables of docs/benchmarks.md, so that the two cannot disagree."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[2] / "docs"
SHOWN = ["600/1000 px, 2 a batch", "800/1333 px, 16 a batch", "`YoloRecipe`, uint8", "`RtDetrRecipe`, float32"]
CONTENDERS = {"frcnn_data", "detectron2", "torchvision", "DALI", "SPDL", "Ultralytics"}


def rates(page, work):
    """Each contender's images a second, from the first row that is named `work`."""
    table = next(block for block in page.split("\n\n") if f"\n| {work} |" in block)
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()]
    row = next(row for row in rows if row[0] == work)
    cells = zip(rows[0], row, strict=True)
    return {name: int(cell.replace(",", "")) for name, cell in cells if name in CONTENDERS and cell}


def main():
    page = (DOCS / "benchmarks.md").read_text()
    figure, panels = plt.subplots(2, 2, figsize=(10, 3.4), height_ratios=[5, 3], layout="constrained")
    for work, panel in zip(SHOWN, panels.flat, strict=True):
        found = rates(page, work)
        names = sorted(found, key=found.get)
        colours = ["#1f6feb" if name == "frcnn_data" else "#afb8c1" for name in names]
        panel.bar_label(panel.barh(names, [found[name] for name in names], color=colours), padding=3)
        panel.set_title(work.replace("`", ""), loc="left", fontsize=10, fontweight="bold")
        panel.spines[:].set_visible(False)
        panel.set_xticks([])
        panel.tick_params(length=0)
    figure.suptitle("Images a second on two CPU cores, decoding every file each time", fontsize=11)
    figure.savefig(DOCS / "speed.png", dpi=120)


if __name__ == "__main__":
    main()
