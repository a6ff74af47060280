"""Short ways to draw data sets and analyse them, as a study does."""

import numpy as np
from pytest import approx

from simstudy.fit.result import STATUSES
from simstudy.generate.draw import checked_sample, draw
from simstudy.generate.spec import parse_data
from simstudy.infer.analyse import analyse
from simstudy.infer.requirements import check_model
from simstudy.infer.tests.kinds import check_test, parse_test
from simstudy.infer.tests.spec import Known
from simstudy.model.build import build_design
from simstudy.model.frames import to_frame
from simstudy.model.options import parse_model
from simstudy.model.spelling import find_name


class Trial:
    """One cell, parsed and checked. A model is its keys, or only its formula."""

    def __init__(self, data, models, tests=None):
        self.data = parse_data(data, {})
        keys = {name: {"formula": m} if isinstance(m, str) else m for name, m in models.items()}
        self.models = {name: parse_model(model) for name, model in keys.items()}
        sample = checked_sample(self.data)
        self.designs = {name: build_design(spec, sample) for name, spec in self.models.items()}
        self.tests = {name: parse_test(name, t, self.models) for name, t in (tests or {}).items()}
        for name, spec in self.models.items():
            check_model(spec, self.designs[name])
        for test in self.tests.values():
            check_test(test, [self.designs[model] for model in test.models])

    def run(self, replications, alpha=0.05):
        replications = range(replications) if isinstance(replications, int) else replications
        batch, wanted = draw(self.data, 1, replications), [*self.models, *self.tests]
        return analyse(batch, self.models, self.tests, wanted, alpha, np.array(replications))

    def frame(self, replication=0):
        return to_frame(
            draw(self.data, 1, range(replication, replication + 1)), 0, self.models.values()
        )

    def truth(self, test):
        """With 0 for each parameter that the generating model lacks."""
        known, test = self.data.truth, self.tests[test]
        designs = [self.designs[model] for model in test.models]
        truths = {p.name: known.get(find_name(p.name, known), 0.0) for p in designs[-1].parameters}
        return test.truth(Known(designs, truths, self.data))


def rate(outcome, term=0, alpha=0.05):
    """The share of rejections, among fits that are all but always usable."""
    usable = outcome.status <= STATUSES.index("boundary")
    assert usable.mean() >= 0.999, {outcome.reasons[reason] for reason in outcome.reason}
    return np.mean(outcome.p[usable, term] < alpha)


def near_rate(expected, replications):
    return approx(expected, abs=3.5 * np.sqrt(expected * (1 - expected) / replications))
