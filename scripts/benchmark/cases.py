"""What a row of the benchmark is, and the sizes at which it runs."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Size:
    name: str
    subjects: int = 100
    occasions: int = 10
    n_predictors: int = 2
    unequal: bool = False
    # 0 where the true variances of the random effects are 0, else 1.
    variance: int = 1

    @classmethod
    def from_name(cls, name: str) -> "Size":
        """A name such as `20x4+unequal+8predictors+variance0`; any part may be left out."""
        fields: dict[str, Any] = {}
        for part in name.split("+"):
            if shape := re.fullmatch(r"(\d+)x(\d+)", part):
                fields |= {"subjects": int(shape[1]), "occasions": int(shape[2])}
            elif count := re.fullmatch(r"(\d+)predictors", part):
                fields["n_predictors"] = int(count[1])
            elif part == "unequal":
                fields["unequal"] = True
            elif part == "variance0":
                fields["variance"] = 0
            else:
                raise ValueError(part)
        return cls(name, **fields)

    @property
    def predictors(self) -> list[str]:
        return [f"x{index}" for index in range(1, self.n_predictors + 1)]

    @property
    def fixed(self) -> str:
        return " + ".join(self.predictors)

    def units(self) -> dict[str, Any]:
        """Unequal clusters have the same mean size."""
        drawn = f"2 + poisson({self.occasions - 2})"
        return {"id": self.subjects, "occasion": drawn if self.unequal else self.occasions}

    def condition(
        self, random: str, truth: dict[str, Any], model: dict[str, Any] | None = None, **data: Any
    ) -> dict[str, Any]:
        """Normal predictors with effects of 0.1, fitted by the model that draws them."""
        formula = " + ".join(filter(None, [f"y ~ {self.fixed}", random]))
        shared = {key: data[key] for key in ("family", "scale", "residual") if key in data}
        return {
            "data": {
                "units": self.units(),
                "variables": dict.fromkeys(self.predictors, "normal(0, 1)"),
                "formula": formula,
                "truth": {**dict.fromkeys(self.predictors, 0.1), **truth},
                **data,
            },
            "models": {"model": {"formula": formula, **shared, **(model or {})}},
        }


NAMES = "100x10 20x4 1000x30 unequal 8predictors variance0 20x4+unequal+8predictors+variance0"
SIZES = tuple(map(Size.from_name, NAMES.split()))
# What is left of a run is the summary and the report, and reading the condition.
STAGES = ("draw", "fit", "store")


class Job(NamedTuple):
    size: Size
    condition: dict[str, Any]
    # About how long to measure for.
    seconds: float
    # An empty folder.
    folder: Path
    # The seconds after which one fit in R is stopped.
    patience: float = math.inf


class AtLeast(float):
    """The time of a peer that was stopped."""


class Timing(NamedTuple):
    """CPU seconds for one replication, and each stage's share of them."""

    seconds: float
    shares: dict[str, float]
    usable: float


class Peer(NamedTuple):
    name: str
    # CPU seconds for one replication, or None if it cannot fit these data. It raises
    # `Unavailable` if it is not installed.
    measure: Callable[[Job], float | None]


class Row(NamedTuple):
    name: str
    # How many times faster than the fastest peer simstudy should be.
    target: float
    condition: Callable[[Size], dict[str, Any]]
    peers: Sequence[Peer]
    sizes: Sequence[Size] = SIZES
    # For a row that counts something other than replications of a run.
    ours: Callable[[Job], Timing] | None = None


class Comparison(NamedTuple):
    row: Row
    size: Size
    ours: Timing
    # The fastest peer and its time; None where no peer ran.
    peer: str | None
    peer_seconds: float | None

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.ours.seconds

    @property
    def misses(self) -> bool:
        return self.peer is not None and self.ratio < self.row.target


class Unavailable(Exception):
    """A peer is not installed."""
