"""Cutting the work into tasks, one at a time, by what earlier tasks took."""

from collections import defaultdict, deque
from collections.abc import Iterable

from simstudy.generate.spec import DataSpec
from simstudy.model.spec import ModelSpec
from simstudy.run.task import FIRST_BATCH, Order, Receipt, Task, rows_stored
from simstudy.run.work import Work, weight
from simstudy.store.files import FILE_ROWS
from simstudy.store.reader import Store
from simstudy.study.spec import Cell, Study

# A task's seconds: what a kill can lose, against the number of files and the driver's load.
SHORTEST, USUAL, LONGEST = 0.1, 1.0, 30.0
TASKS_AIMED_AT = 1000
SECONDS_FOR_EACH_WORKER = 0.03
# A task that was misjudged stops at this multiple of its time.
GRACE = 1.5
MOST_ORDERS = 1000
MOST_REHEARSALS = 20


def kind_of(cell: Cell, names: tuple[str, ...]) -> int:
    source = cell.data.model if isinstance(cell.data, DataSpec) else None
    models = [m if isinstance(m, ModelSpec) else str(m.content()) for m in cell.models.values()]
    return hash((names, source, *models))


class Paces:
    """Seconds for each unit of weight, for each kind of work."""

    def __init__(self) -> None:
        self.known: dict[int, float] = {}
        self._measured: dict[int, tuple[float, float]] = {}

    def learn(self, kind: int, seconds: float, load: float) -> None:
        # Cells grow costlier and machines busier, so old measurements fade.
        old_seconds, old_load = self._measured.get(kind, (0.0, 0.0))
        seconds, load = self._measured[kind] = seconds + 0.7 * old_seconds, load + 0.7 * old_load
        self.known[kind] = seconds / load


class Backlog:
    def __init__(self, study: Study, store: Store, work: list[Work], paces: Paces) -> None:
        self.study, self.store, self.paces = study, store, paces
        self.waiting = deque(work)
        self.kinds = {(w.cell, w.names): kind_of(study.cells[w.cell], w.names) for w in work}
        self.weights = {w.cell: weight(study.cells[w.cell]) for w in work}
        self.loads: dict[int, float] = defaultdict(float)
        for each in work:
            self.loads[self._kind(each)] += self._load(each)
        self.spent = 0.0

    def seconds_left(self) -> float:
        """Of one core, for all that is not finished."""
        known = self.paces.known
        guess = min(known.values(), default=0.0)
        return max(0.0, sum(load * known.get(kind, guess) for kind, load in self.loads.items()))

    def untried(self) -> list[Order]:
        """An example of each kind of work that has not run yet."""
        kinds = {self._kind(work): work for work in reversed(self.waiting)}
        examples = [work for kind, work in kinds.items() if kind not in self.paces.known]
        return [self._order(work) for work in examples[:MOST_REHEARSALS]]

    def take(self, workers: int) -> Task | None:
        if not self.waiting:
            return None
        seconds = self._task_seconds(workers)
        orders: list[Order] = []
        budget, room = seconds, FILE_ROWS
        while self.waiting and budget > 0 and room > 0 and len(orders) < MOST_ORDERS:
            work = self.waiting.popleft()
            cell, kind = self.study.cells[work.cell], self._kind(work)
            width = rows_stored(cell, work.names)
            # A lone worker may as well have everything: it hands back what it has no time for.
            cost = self.paces.known.get(kind, 0.0) * self.weights[work.cell]
            cost = 0.0 if workers == 1 else cost or seconds / FIRST_BATCH
            count = min(room // width, int(budget / cost) if cost else room)
            work, rest = work.split(count + 1)
            self.put_back([rest])
            orders.append(self._order(work))
            budget, room = budget - cost * len(work.span), room - width * len(work.span)
        known = self.paces.known
        paces = {order.kind: known[order.kind] for order in orders if order.kind in known}
        limit = seconds if workers == 1 else GRACE * seconds
        return Task(self.store.folder, self.study.seed, self.study.alpha, orders, limit, paces)

    def settle(self, receipt: Receipt) -> None:
        self.put_back(receipt.left)
        measured: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for work, seconds in receipt.done:
            self.loads[self._kind(work)] -= self._load(work)
            if seconds:
                measured[self._kind(work)][0] += seconds
                measured[self._kind(work)][1] += self._load(work)
        for kind, (seconds, load) in measured.items():
            self.paces.learn(kind, seconds, load)
            self.spent += seconds

    def put_back(self, work: Iterable[Work]) -> None:
        for each in reversed([each for each in work if each.span]):
            first = self.waiting[0] if self.waiting else None
            if first and first[:2] == each[:2] and first.span.start == each.span.stop:
                each = each._replace(span=range(each.span.start, self.waiting.popleft().span.stop))
            self.waiting.appendleft(each)

    def _task_seconds(self, workers: int) -> float:
        left = self.seconds_left()
        usual = max(USUAL, (left + self.spent) / TASKS_AIMED_AT, workers * SECONDS_FOR_EACH_WORKER)
        # Short while little has been measured, and near the end, so that workers finish together.
        early = max(USUAL / 4, 2 * self.spent / workers)
        late = max(SHORTEST, usual / 10, left / (2 * workers)) if workers > 1 else usual
        return min(usual, LONGEST, early, late)

    def _order(self, work: Work) -> Order:
        slots = self.store.manifest.slots[work.cell]
        return Order(work, self.study.cells[work.cell], slots, self._kind(work))

    def _kind(self, work: Work) -> int:
        return self.kinds[work.cell, work.names]

    def _load(self, work: Work) -> float:
        return self.weights[work.cell] * len(work.span)
