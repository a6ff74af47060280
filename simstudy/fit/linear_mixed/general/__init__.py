"""The engine for any model. `engine.py` takes differences of the gradients from `passes.py`.

A pass fills the sparse matrix of `layout.py`, from `pools.py` or from `subjects.py` and
`residuals.py`, and `elimination.py` integrates out its units.
"""
