"""Cutting the work into tasks, one at a time, by what earlier tasks took.

The load of some work is its replications times their weight. A pace is seconds for each unit of
load, and is measured for each kind of work.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

from simstudy.run.tasks.task import Order, Receipt, Task
from simstudy.run.tasks.work import Work
from simstudy.store.files import FILE_ROWS
from simstudy.store.reader import Store
from simstudy.study.spec import Study

# A task's seconds: what a kill can lose, against the number of files and the driver's load.
FIRST, SHORTEST, USUAL, LONGEST = 0.05, 0.1, 1.0, 30.0
TASKS_AIMED_AT = 1000
SECONDS_FOR_EACH_WORKER = 0.03
# A task that was misjudged stops at this multiple of its time.
GRACE = 1.75
# The replications that fill a task while their pace is not known.
TRIAL_REPLICATIONS = 8
MOST_ORDERS = 1000
MOST_EXAMPLES = 20

# By kind of work: the seconds that were measured, and the load that was done in them.
Timings = dict[int, tuple[float, float]]


class Backlog:
    def __init__(self, study: Study, store: Store, work: list[Work], timings: Timings) -> None:
        self.study, self.store, self.timings = study, store, timings
        self.waiting = deque(work)
        self._spent = 0.0
        # Of all that is not finished, by kind.
        self._loads: dict[int, float] = defaultdict(float)
        firsts: dict[int, Work] = {}
        for each in work:
            self._loads[each.kind] += each.load
            firsts.setdefault(each.kind, each)
        # An order of each kind, to compile with.
        self.examples = [self._order(each) for each in list(firsts.values())[:MOST_EXAMPLES]]

    def seconds_left(self) -> float:
        """Of one core. Work that has not been timed counts as the quickest that has."""
        paces = self._paces()
        guess = min(paces.values(), default=0.0)
        return max(0.0, sum(load * paces.get(kind, guess) for kind, load in self._loads.items()))

    def take(self, workers: int) -> Task | None:
        if not self.waiting:
            return None
        seconds, paces = self._task_seconds(workers), self._paces()
        orders: list[Order] = []
        budget, room = seconds, FILE_ROWS
        while self.waiting and budget > 0 and room > 0 and len(orders) < MOST_ORDERS:
            work = self.waiting.popleft()
            count, cost = room // work.rows_stored, 0.0
            # A lone worker may as well have everything: it hands back what it has no time for.
            if workers > 1:
                pace = paces.get(work.kind)
                cost = pace * work.weight if pace else seconds / TRIAL_REPLICATIONS
                count = min(count, int(budget / cost))
            work, rest = work.split(count + 1)
            self.put_back([rest])
            orders.append(self._order(work))
            budget, room = budget - cost * len(work.span), room - work.rows_stored * len(work.span)
        limit = seconds if workers == 1 else GRACE * seconds
        return Task(self.store.folder, self.study.seed, self.study.alpha, orders, limit)

    def settle(self, receipt: Receipt) -> None:
        """Take back what a task left, and learn from what it did."""
        self.put_back(receipt.left)
        for work, seconds in receipt.done:
            self._loads[work.kind] -= work.load
            if seconds:
                # Cells grow costlier and machines busier, so old measurements fade.
                kept = 0.7 ** (seconds / USUAL)
                old_seconds, old_load = self.timings.get(work.kind, (0.0, 0.0))
                self.timings[work.kind] = seconds + kept * old_seconds, work.load + kept * old_load
                self._spent += seconds

    def put_back(self, work: Sequence[Work]) -> None:
        """At the front, joined to what follows it."""
        for each in reversed([each for each in work if each.span]):
            first = self.waiting[0] if self.waiting else None
            if first and first[:2] == each[:2] and first.span.start == each.span.stop:
                each = each._replace(span=range(each.span.start, self.waiting.popleft().span.stop))
            self.waiting.appendleft(each)

    def _task_seconds(self, workers: int) -> float:
        left, spent = self.seconds_left(), self._spent
        usual = max(USUAL, (left + spent) / TASKS_AIMED_AT, workers * SECONDS_FOR_EACH_WORKER)
        if workers == 1:
            # The first task only finds out whether more workers would pay.
            return min(usual, LONGEST, max(FIRST, 4 * spent))
        # Short while little has been measured, and near the end, so that workers finish together.
        early = max(USUAL / 4, 2 * spent / workers)
        late = max(SHORTEST, usual / 10, left / (2 * workers))
        return min(usual, LONGEST, early, late)

    def _paces(self) -> dict[int, float]:
        return {kind: seconds / load for kind, (seconds, load) in self.timings.items()}

    def _order(self, work: Work) -> Order:
        return Order(work, self.study.cells[work.cell], self.store.manifest.slots[work.cell])
