"""Cutting the work into tasks, one at a time, by what earlier tasks took.

The load of some work is its replications times their weight. A pace is seconds for each unit of
load, and is measured for each kind of work.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

from simstudy.generate.spec import DataSpec
from simstudy.model.spec import ModelSpec
from simstudy.run.tasks.task import Order, Receipt, Task
from simstudy.run.tasks.work import Work, rows_stored, weight
from simstudy.store.files import FILE_ROWS
from simstudy.store.reader import Store
from simstudy.study.spec import Cell, Study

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


class Paces:
    """By kind of work."""

    def __init__(self) -> None:
        self.known: dict[int, float] = {}
        self._measured: dict[int, tuple[float, float]] = {}

    def learn(self, kind: int, seconds: float, load: float) -> None:
        # Cells grow costlier and machines busier, so old measurements fade.
        old_seconds, old_load = self._measured.get(kind, (0.0, 0.0))
        kept = 0.7 ** (seconds / USUAL)
        seconds, load = self._measured[kind] = seconds + kept * old_seconds, load + kept * old_load
        self.known[kind] = seconds / load


class Backlog:
    def __init__(self, study: Study, store: Store, work: list[Work], paces: Paces) -> None:
        self.study, self.store, self.paces = study, store, paces
        self.waiting = deque(work)
        self._kinds = {(w.cell, w.names): _kind_of(study.cells[w.cell], w.names) for w in work}
        self._spent = 0.0
        # Of all that is not finished, by kind.
        self._loads: dict[int, float] = defaultdict(float)
        firsts: dict[int, Work] = {}
        for each in work:
            self._loads[self._kind(each)] += self._load(each)
            firsts.setdefault(self._kind(each), each)
        # An order of each kind, to compile with.
        self.examples = [self._order(each) for each in list(firsts.values())[:MOST_EXAMPLES]]

    def seconds_left(self) -> float:
        """Of one core. Work that has not been timed counts as the quickest that has."""
        known = self.paces.known
        guess = min(known.values(), default=0.0)
        return max(0.0, sum(load * known.get(kind, guess) for kind, load in self._loads.items()))

    def take(self, workers: int) -> Task | None:
        if not self.waiting:
            return None
        seconds = self._task_seconds(workers)
        orders: list[Order] = []
        budget, room = seconds, FILE_ROWS
        while self.waiting and budget > 0 and room > 0 and len(orders) < MOST_ORDERS:
            work = self.waiting.popleft()
            cell = self.study.cells[work.cell]
            width = rows_stored(cell, work.names)
            count, cost = room // width, 0.0
            # A lone worker may as well have everything: it hands back what it has no time for.
            if workers > 1:
                pace = self.paces.known.get(self._kind(work))
                cost = pace * weight(cell) if pace else seconds / TRIAL_REPLICATIONS
                count = min(count, int(budget / cost))
            work, rest = work.split(count + 1)
            self.put_back([rest])
            orders.append(self._order(work))
            budget, room = budget - cost * len(work.span), room - width * len(work.span)
        limit = seconds if workers == 1 else GRACE * seconds
        return Task(self.store.folder, self.study.seed, self.study.alpha, orders, limit)

    def settle(self, receipt: Receipt) -> None:
        """Take back what a task left, and learn from what it did."""
        self.put_back(receipt.left)
        for work, seconds in receipt.done:
            kind, load = self._kind(work), self._load(work)
            self._loads[kind] -= load
            if seconds:
                self.paces.learn(kind, seconds, load)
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

    def _order(self, work: Work) -> Order:
        slots = self.store.manifest.slots[work.cell]
        return Order(work, self.study.cells[work.cell], slots, self._kind(work))

    def _kind(self, work: Work) -> int:
        return self._kinds[work.cell, work.names]

    def _load(self, work: Work) -> float:
        return weight(self.study.cells[work.cell]) * len(work.span)


def _kind_of(cell: Cell, names: tuple[str, ...]) -> int:
    source = cell.data.model if isinstance(cell.data, DataSpec) else None
    models = [m if isinstance(m, ModelSpec) else str(m.content()) for m in cell.models.values()]
    return hash((names, source, *models))
