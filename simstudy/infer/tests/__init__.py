"""The kinds of test, which `kinds.py` lists.

A kind's module holds its statistic as a function of a batch, which `simstudy.fit` calls too, and
the `TestSpec` that makes it an entry of a condition's `tests`.
"""
