"""Finds where a noisy, rising function of a positive number crosses 0.

It brackets the crossing with few replications, then spends the rest at the place where a straight
line through the scores puts it. Each step depends on the results alone, so a search that is run
again retraces its steps and finds them on disk.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# So many replications, or the effort if that is more, may decide whether an end meets the target.
LONG_LOOK = 6400
# A score this many standard errors from 0 is taken to be on that side of it.
SURE, BEYOND_DOUBT = 2.5, 4.0
# A score has levelled off if this many doublings gain less than this.
FLAT_DOUBLINGS, FLAT_GAIN = 5, 0.3
# Replications count towards the effort where both the score and the log value are this close.
NEAR = 0.2
# A score departs from a straight line by about these multiples of distance x score and distance^2.
BEND, CURVE = 0.4, 0.1
MOST_ROUNDS = 16
Z95 = 1.959964


class Score(NamedTuple):
    """How far a value is above the target, on a scale where 1 is a large step."""

    value: float
    se: float
    # The power or the width; NaN where most fits fail.
    measured: float

    @property
    def z(self) -> float:
        return self.value / self.se


class Crossing(NamedTuple):
    """`answer` is the least value that meets the target, if `found`; else the best one tried."""

    found: bool
    answer: float
    # The ends of its 95% interval, where the search has found them.
    lower: float | None = None
    upper: float | None = None


@dataclass
class Axis:
    """The values that may be tried: whole steps for a size, or three digits of any other."""

    start: float
    least: float
    most: float
    step: int | None
    is_valid: Callable[[float], bool]

    def snap(self, value: float, way: Callable[[float], int] = round) -> float:
        if self.step:
            value = way(round(value / self.step, 9)) * self.step
        elif value > 0:
            digits = 2 - math.floor(math.log10(value))
            value = round(way(round(value * 10.0**digits, 9)) / 10.0**digits, digits)
        return min(max(value, self.least), self.most)

    def toward(self, valid: float, wanted: float) -> float:
        """`wanted`, or else the last value on the way to it that the condition allows."""
        wanted = invalid = self.snap(wanted, math.ceil if wanted > valid else math.floor)
        if self.is_valid(wanted):
            return wanted
        while (middle := self.snap((valid + invalid) / 2)) not in (valid, invalid):
            valid, invalid = (middle, invalid) if self.is_valid(middle) else (valid, middle)
        self.least, self.most = (self.least, valid) if wanted > valid else (valid, self.most)
        return valid


@dataclass
class Search:
    """`run` yields whenever it has raised `wanted`; the caller then brings `scores` up to date."""

    axis: Axis
    # The replications to spend near a value.
    effort: Callable[[float], int]
    # The score of a test that has no power.
    floor: float = -math.inf
    # The replications of a first look.
    glance: int = 100
    # By value, the replications so far, and what they show.
    wanted: dict[float, int] = field(default_factory=dict)
    scores: dict[float, Score] = field(default_factory=dict)

    def run(self) -> Generator[None, None, Crossing]:
        scores = self.scores
        above = yield from self._walk(self.axis.start, +1)
        if scores[above].value < 0:
            return Crossing(False, max(scores, key=lambda x: scores[x].value - SURE * scores[x].se))
        start = max((x for x in scores if scores[x].z < -SURE), default=self.axis.start)
        below = yield from self._walk(start, -1)
        if scores[below].value >= 0:
            return Crossing(True, below, upper=below)
        return (yield from self._refine(below, above))

    def _look(self, value: float, count: int) -> Generator[None, None, Score]:
        if count > self.wanted.get(value, 0):
            self.wanted[value] = count
            yield
        return self.scores[value]

    def _walk(self, value: float, side: int) -> Generator[None, None, float]:
        """Double or halve until the score is surely on this side of 0, or will not get there."""
        path = [value]
        while side * (yield from self._look(value, self.glance)).z <= SURE:
            following = self.axis.toward(value, value * 2.0**side)
            if following == value or (side > 0 and (yield from self._has_levelled_off(path))):
                break
            path.append(value := following)
        # At an end, the sign of this one score decides the answer.
        most = max(self.effort(value), LONG_LOOK)
        while -BEYOND_DOUBT < side * self.scores[value].z <= SURE and self.wanted[value] < most:
            yield from self._look(value, min(4 * self.wanted[value], most))
        return value

    def _has_levelled_off(self, path: list[float]) -> Generator[None, None, bool]:
        """Power is also flat before it leaves the test's size, so it must first have risen."""
        if len(path) <= FLAT_DOUBLINGS:
            return False
        earlier, last = path[-1 - FLAT_DOUBLINGS], self.scores[path[-1]]
        if last.value - self.scores[earlier].value > FLAT_GAIN:
            return False
        # These two are the small ones, so a closer look costs little.
        first = yield from self._look(path[0], 4 * self.glance)
        then = yield from self._look(earlier, 4 * self.glance)
        rise = then.value - max(first.value, self.floor)
        has_risen = rise > BEYOND_DOUBT * math.hypot(first.se, then.se)
        return has_risen and last.value - then.value < FLAT_GAIN

    def _refine(self, below: float, above: float) -> Generator[None, None, Crossing]:
        """Spend the effort at the root, in rounds that grow as its place becomes known."""
        axis, scores, fewest = self.axis, self.scores, 4 * self.glance
        ends = axis.toward(below, below / 2), axis.toward(above, above * 2)
        root = min((x for x in scores if below <= x <= above), key=lambda x: abs(scores[x].value))
        for _ in range(MOST_ROUNDS):
            on_line = self._root_of_line(root, ends)
            lower, root, upper = on_line or self._middle_of_jump()
            lower, answer, upper = (axis.snap(x, math.ceil) for x in (lower, root, upper))
            near = [x for x in scores if max(abs(scores[x].value), abs(math.log(x / root))) < NEAR]
            spent = sum(self.wanted[x] for x in near) if on_line else 0
            count = min(max(self.effort(root), fewest) - spent, max(3 * spent, fewest))
            if count < self.glance or lower == upper:
                break
            for value in (axis.snap(root, math.floor), answer):
                self.wanted[value] = self.wanted.get(value, 0) + math.ceil(count / 2)
            yield
        is_open = upper == ends[1] and scores[above].z <= SURE
        return Crossing(True, answer, lower, None if is_open else upper)

    def _root_of_line(self, near: float, ends: tuple[float, float]) -> list[float] | None:
        """The root of a line in the log value, between the ends of its interval (Fieller's).

        None if scores that are beyond doubt contradict it.
        """
        measured = {x: s for x, s in self.scores.items() if not math.isnan(s.measured)}
        if len(measured) < 2:
            return None
        places = np.log(np.array(list(measured)) / near)
        scores, errors, _ = np.array(list(measured.values())).T
        # The curve bends, so distant scores count for little, however precise they are.
        weights = 1 / (errors**2 + (BEND * places * scores) ** 2 + (CURVE * places**2) ** 2)
        centre, level = np.average(places, weights=weights), np.average(scores, weights=weights)
        spread = weights @ (places - centre) ** 2
        slope = weights @ ((places - centre) * scores) / spread

        short, past = self._beyond_doubt()
        values = np.geomspace(short or ends[0], past or ends[1], 1000)[1:-1]
        offsets = np.log(values / near) - centre
        z = (level + slope * offsets) / np.sqrt(1 / weights.sum() + offsets**2 / spread)
        if (short and z[0] > 0) or (past and z[-1] < 0):
            return None
        return np.interp([-Z95, 0, Z95], np.maximum.accumulate(z), values).tolist()

    def _middle_of_jump(self) -> list[float]:
        """Where no line fits, as where fits begin to succeed, halve the first change of sign."""
        short = self._beyond_doubt()[0] or min(self.scores)
        met = [x for x, score in self.scores.items() if x > short and score.value >= 0]
        after = min(met, default=max(self.scores))
        before = max((x for x in self.scores if x < after), default=after)
        return np.geomspace(before, after, 1001)[[1, 500, -1]].tolist()

    def _beyond_doubt(self) -> tuple[float | None, float | None]:
        """The nearest values that are short of the target and past it, if there are any."""
        past = min((x for x, s in self.scores.items() if s.z > BEYOND_DOUBT), default=None)
        short = [
            x for x, s in self.scores.items() if s.z < -BEYOND_DOUBT and x < (past or math.inf)
        ]
        return max(short, default=None), past
