"""Draws KL against file size from what quality.py measured. Needs matplotlib.

Usage: python bench/plot.py build/bench/1.7B-quality.json docs/quality.svg TITLE
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

# Files that lose more than this are noise, and would squeeze the rest.
LARGEST_KL = 3.0
MARKERS = "osD^v"


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    series: dict[str, list[tuple[float, float, str]]] = {}
    for key, point in results.items():
        if not key.startswith("point: ") or point["kl"] > LARGEST_KL:
            continue
        first, _, rest = key.removeprefix("point: ").partition(" ")
        label, name = (
            ("", rest)
            if first == "stock"
            else (f"bitmill {rest.replace('--no-check', '')}".strip(), "")
        )
        series.setdefault(label, []).append((point["bytes"] / 1e6, point["kl"], name))

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bitmill", "font.size": 10})
    figure, axes = plt.subplots(figsize=(7, 3.8), layout="constrained")
    sizes, kls, names = zip(*sorted(series.pop("")), strict=True)
    axes.scatter(sizes, kls, s=18, color="dimgray", zorder=3, label="llama-quantize --imatrix")
    for i, (size, kl, name) in enumerate(zip(sizes, kls, names, strict=True)):
        # A name goes to the left where the next point would be in its way.
        crowded = any(
            s - size < (sizes[-1] - sizes[0]) / 20 and 0.88 < k / kl < 1.14
            for s, k in zip(sizes[i + 1 :], kls[i + 1 :], strict=True)
        )
        side = {"xytext": (-4, -2), "ha": "right"} if crowded else {"xytext": (4, 0)}
        axes.annotate(name, (size, kl), textcoords="offset points", size=7, color="dimgray", **side)
    for marker, (label, points) in zip(MARKERS, sorted(series.items()), strict=False):
        sizes, kls, _ = zip(*sorted(points), strict=True)
        axes.plot(sizes, kls, marker=marker, label=label)
    axes.set(xlabel="File size (MB)", ylabel="KL from the original, on WikiText-2", yscale="log")
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_title(sys.argv[3])
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
