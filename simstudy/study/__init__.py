"""A condition becomes a checked, frozen study and its cells, which can then be replicated."""
