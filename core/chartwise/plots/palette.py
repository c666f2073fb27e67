"""Okabe and Ito's colours, which colour-blind readers can tell apart, and shapes to match."""

from typing import Any

BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
PURPLE, SKY, INK = "#cc79a7", "#56b4e9", "#222222"
GREY, PALE, FAINT = "#666666", "#b8b8b8", "#e8e8e8"

COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, INK)
MARKERS = "o^sDvPX*<>ph"
DASHES = ("-", "--", ":", "-.")


def class_style(rank: int, **more: Any) -> dict[str, Any]:
    """Colours repeat after seven, but each of twelve classes has a shape of its own."""
    return {"color": COLOURS[rank % len(COLOURS)], "marker": MARKERS[rank], **more}
