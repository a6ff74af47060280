"""Random streams keyed by the seed, a generating model, a purpose and the replication."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from simstudy.generate.philox import STEP, fill
from simstudy.numeric.arrays import Floats, Ints


def digest(content: object) -> str:
    """A name for plain data that is the same on every machine."""
    text = json.dumps(content, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


@dataclass(frozen=True)
class Stream:
    """One sequence of numbers for each replication. `bounds` says how many each one takes.

    It has no state: asking twice gives the same numbers, so each purpose takes its own `child`.
    A `strict` stream draws the sample on which a condition is checked, where an impossible value
    is an error. Elsewhere such a value only spoils its data set.
    """

    name: str
    replications: Ints
    strict: bool = False

    @classmethod
    def of(
        cls, seed: int, model: str, replications: range | Ints, strict: bool = False
    ) -> "Stream":
        if isinstance(replications, range):
            replications = np.arange(replications.start, replications.stop, replications.step)
        return cls(f"{seed}/{model}", np.array(replications, np.int64), strict)

    def child(self, purpose: object) -> "Stream":
        return Stream(f"{self.name}/{purpose!r}", self.replications, self.strict)

    def uniform(self, bounds: Ints) -> Floats:
        """Strictly between 0 and 1."""
        return self.fill(np.empty(bounds[-1] + STEP), bounds, normal=False)

    def normal(self, bounds: Ints, mean: float = 0.0, sd: float = 1.0) -> Floats:
        return self.fill(np.empty(bounds[-1] + STEP), bounds, mean, sd)

    def seeds(self) -> Ints:
        """One whole number below 2^52 for each replication, to seed another generator."""
        return (self.uniform(np.arange(len(self.replications) + 1)) * 2.0**52).astype(np.int64)

    def fill(
        self, out: Floats, bounds: Ints, mean: float = 0.0, sd: float = 1.0, normal: bool = True
    ) -> Floats:
        """Draw into the start of `out`, which needs `STEP` spare places after the draws."""
        assert len(bounds) == len(self.replications) + 1 and len(out) >= bounds[-1] + STEP
        hashed = hashlib.blake2b(self.name.encode(), digest_size=8).digest()
        key = int.from_bytes(hashed, "little", signed=True)
        fill(key, self.replications, bounds, normal, float(mean), float(sd), out)
        return out[: bounds[-1]]
