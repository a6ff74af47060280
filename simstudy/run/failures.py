"""The warning that all the first fits of a cell are unusable, and why."""

from collections import Counter, defaultdict

from simstudy.run.progress import Progress
from simstudy.run.tasks.task import FIRST_FITS, Receipt
from simstudy.store.manifest import Manifest, Slot

CELLS_LISTED = 5


class FailureNotice:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.reasons: dict[Slot, Counter[str]] = defaultdict(Counter)
        self.given: Counter[str] = Counter()

    def note(self, manifest: Manifest, receipt: Receipt) -> None:
        for cell, name, why in receipt.failures:
            reasons = self.reasons[manifest.slots[cell][name]]
            reasons[why] += 1
            if reasons.total() == min(FIRST_FITS, manifest.counts[cell]):
                self._give(name, manifest.record["cells"][cell]["factors"], reasons)

    def _give(self, name: str, factors: dict[str, object], reasons: Counter[str]) -> None:
        self.given[name] += 1
        if self.given[name] > CELLS_LISTED:
            return
        levels = ", ".join(f"{factor}={level}" for factor, level in factors.items())
        where = f" at {levels}" if levels else ""
        why = max(reasons, key=reasons.__getitem__) or "no reason was given"
        last = " Further such cells are not listed." * (self.given[name] == CELLS_LISTED)
        self.progress.say(
            f"Warning: none of the first {reasons.total()} fits of {name}{where} is usable: "
            f"{why}.{last}"
        )
