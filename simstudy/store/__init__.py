"""Results on disk: write them, find what is done, read them.

The `manifest` says which rows a study wants, and the `catalog` which rows its `files` hold. The
`reader` joins the two, and `tidy` moves the files until `estimates/` holds just the wanted rows.
"""
