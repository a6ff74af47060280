"""Users' own generators, fitters and measures."""
