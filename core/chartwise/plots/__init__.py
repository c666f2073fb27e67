"""Plots of fitted models. matplotlib is imported only once something is drawn."""

from chartwise.plots.catalog import Format, Offer, UnknownPlot, available, draw, find, render

__all__ = ["Format", "Offer", "UnknownPlot", "available", "draw", "find", "render"]
