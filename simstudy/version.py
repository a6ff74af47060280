__version__ = "0.2.0"
# Part of every result's key. Raise it with any change that alters a drawn or a fitted number.
NUMERICS = 2
