"""Saves a figure in both themes, if the command line gives an output directory."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

COLORS = ("#999999", "#0072B2", "#E69F00", "#009E73")
# In inches. A wider figure's labels would be too small on a phone.
_WIDTH = 4.6


def save_figure(plot, name):
    """Saves the figure that `plot()` returns as `name`-light.svg and `name`-dark.svg."""
    for output_directory in map(Path, sys.argv[1:2]):
        for theme, style in (("light", "default"), ("dark", "dark_background")):
            with plt.style.context([style, {"svg.hashsalt": name}]):
                figure = plot()
                figure.set_figwidth(_WIDTH)
                path = output_directory / f"{name}-{theme}.svg"
                figure.savefig(path, transparent=True, metadata={"Date": None})
