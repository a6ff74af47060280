"""What a cell's truths imply for its data, measured on a fixed sample."""

import numpy as np

from simstudy.analysis.generalized import latent_icc
from simstudy.fit.result import Fits
from simstudy.generate.draw import checked_sample, complete_sample
from simstudy.generate.spec import DataSpec
from simstudy.infer.explained import variance_parts
from simstudy.infer.fitted import Fitted
from simstudy.infer.whitening import linear_predictor
from simstudy.model.build import build_design
from simstudy.model.structures import RESIDUAL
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
    truths = np.tile([data.truth[p.name] for p in design.parameters], (len(design), 1))
    nothing = np.zeros(len(design))
    fits = Fits(design.parameters, truths, nothing, nothing, nothing.astype(np.int64))
    fitted = Fitted(data.model, design, fits)
    with np.errstate(all="ignore"):
        if data.model.family != "gaussian":
            return found | {f"icc({name})": share for name, share in latent_icc(fitted).items()}
        parts = {name: float(np.nanmean(part)) for name, part in variance_parts(fitted).items()}
        offset = 0 if design.offset is None else design.offset
        fixed, left = np.var(linear_predictor(design, fits) - offset), np.sum([*parts.values()])
        found |= {f"icc({name})": part / left for name, part in parts.items() if name != RESIDUAL}
        return found | {"explained": float(fixed / (fixed + left))}
