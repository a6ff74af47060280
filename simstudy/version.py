__version__ = "0.3.0"
# Part of every result's key. Raise it with any change that alters a drawn or a fitted number.
NUMERICS = 3
