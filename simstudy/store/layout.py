"""The names inside a results folder."""

MANIFEST = "study.json"
# The study as it was before a run by a version with other numerics.
KEPT_MANIFEST = "study-numerics-{}.json"
# Workers write to INCOMING. ESTIMATES holds each row of the present study once, and no other.
INCOMING, ESTIMATES, SET_ASIDE, DAMAGED = "incoming", "estimates", "set-aside", "damaged"
SUMMARY, PAGE, TABLES, FIGURES = "summary.parquet", "report.html", "tables", "figures"
# Says which results the summary, the tables and the page were made from.
STAMP = ".summarised"
JOBS = "jobs"
