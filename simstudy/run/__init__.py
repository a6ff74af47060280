"""Running a study: finding what its folder lacks, and computing that. Only this knows Dask.

`api` is the whole of a run. It has the `engine` open the `output` folder and compute a `round`
of what is missing. `tasks/` says what is computed, and `workers/` where.
"""
