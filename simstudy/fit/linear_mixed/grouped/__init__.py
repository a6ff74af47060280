"""The engine for one grouping factor: `engine.py`, `cells.py`, `profile.py`, `moments.py`."""
