"""All that can be asked of one fit. Each module holds the methods for one topic.

A table is computed when it is asked for, most often as the first row of a batched result.
"""

from simstudy.analysis.tables.checks import Checks
from simstudy.analysis.tables.comparisons import Comparisons
from simstudy.analysis.tables.predictions import Predictions
from simstudy.analysis.tables.tests import Tests


class Tables(Tests, Comparisons, Predictions, Checks):
    """A fit with all its tables."""
