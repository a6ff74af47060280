"""The kinds of test. `kinds.py` lists them."""
