"""Plots of one fit and of its data. `kinds.py` lists them, and sets them on a page."""
