"""What a cell's truths imply for its data, measured on a fixed sample."""

import numpy as np

from simstudy.analysis.model_at import ModelAt
from simstudy.analysis.tables.shares import intraclass_correlations, mixed_r_squared
from simstudy.generate.draw import checked_sample, complete_sample
from simstudy.generate.spec import DataSpec
from simstudy.model.build import build_design
from simstudy.study.spec import Cell


def implied(cell: Cell) -> dict[str, float]:
    """Rows; each grouping's ICC; the fixed effects' share of the variance; the share missing.

    Outside the Gaussian family the ICC is the latent one, and no share of variance is given.
    """
    data = cell.data
    if not isinstance(data, DataSpec):
        return {"rows": data.expected_rows}
    sample = complete_sample(data)
    design = build_design(data.model, sample)
    observed = build_design(data.model, checked_sample(data)).bounds[-1]
    found = {"rows": data.expected_rows, "missing": 1 - observed / sample.n_rows}
    model = ModelAt(data.model, design, np.array([data.truth[p.name] for p in design.parameters]))
    with np.errstate(all="ignore"):
        found |= {f"icc({name})": icc for name, icc in intraclass_correlations(model).items()}
        if data.model.family == "gaussian":
            found["explained"] = mixed_r_squared(model, ddof=0)["marginal"]
    return found
