"""One fit of a user's own data: `fit.py` makes it, `tables/` answer questions about it, and
`description.py` and `plots/` show it."""
