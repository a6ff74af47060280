"""Sample the location-scale model with PyMC and nutpie, as a peer for speed and for agreement.

The arguments are a CSV file, the number of draws, and optionally that of chains. The file has `id`,
`y` and predictors `x1`, `x2`, ..., of which `x1` also predicts the scale. It prints JSON: the
sampler's CPU seconds without compilation, the least bulk effective size, and each parameter's
posterior mean, standard deviation and effective size.
"""

import json
import sys
import time

import arviz
import nutpie
import pandas as pd
import pymc as pm


def build(data: pd.DataFrame) -> pm.Model:
    """Both effects are non-centred. The priors are those of the benchmark's condition."""
    subject, labels = pd.factorize(data["id"])
    predictors = ["Intercept", *data.filter(regex=r"^x\d")]
    columns = data.assign(Intercept=1.0)
    with pm.Model() as model:
        mean = sum(pm.Normal(name, 0, 10) * columns[name].to_numpy() for name in predictors)
        scale = sum(
            pm.Normal(f"scale.{name}", 0, 5) * columns[name].to_numpy() for name in predictors[:2]
        )
        sd = pm.HalfStudentT("_sd", nu=3, sigma=1, shape=2)
        correlation = pm.Uniform("cor(Intercept,scale.Intercept|id)", -1, 1)
        pm.Deterministic("var(Intercept|id)", sd[0] ** 2)
        pm.Deterministic("var(scale.Intercept|id)", sd[1] ** 2)
        z = pm.Normal("_z", shape=(2, len(labels)))
        w = sd[1] * (correlation * z[0] + pm.math.sqrt(1 - correlation**2) * z[1])
        spread = pm.math.exp((scale + w[subject]) / 2)
        pm.Normal("y", mean + (sd[0] * z[0])[subject], spread, observed=data["y"].to_numpy())
    return model


def main() -> None:
    compiled = nutpie.compile_pymc_model(build(pd.read_csv(sys.argv[1])))
    draws, chains = int(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 4
    began = time.process_time()
    trace = nutpie.sample(
        compiled, draws=draws, chains=chains, cores=1, seed=1, progress_bar=False, save_warmup=False
    )
    seconds = time.process_time() - began
    names = [
        name for name in trace.posterior if not name.startswith("_") and not name.endswith("__")
    ]
    table = arviz.summary(trace, var_names=names, round_to="none")[["mean", "sd", "ess_bulk"]]
    found = {"seconds": seconds, "least_ess": table["ess_bulk"].min(), "terms": table.T.to_dict()}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
