"""The names inside a results folder."""

MANIFEST = "study.json"
# The study and its outputs as they were before a run by a version with other numerics.
KEPT_MANIFEST, KEPT_OUTPUTS = "study-numerics-{}.json", "report-numerics-{}"
# Workers write to INCOMING. ESTIMATES holds each row of the present study once, and no other.
INCOMING, ESTIMATES, SET_ASIDE, DAMAGED = "incoming", "estimates", "set-aside", "damaged"
OUTPUTS = SUMMARY, PAGE, TABLES, FIGURES = "summary.parquet", "report.html", "tables", "figures"
# Says which results the summary, the tables and the page were made from.
STAMP = ".summarised"
JOBS = "jobs"
