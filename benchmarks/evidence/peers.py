"""Other tools' estimates of a case's log integral. Each gives, by name, (estimate, seconds)."""

import importlib.util
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pymc as pm
from pymc.pytensorf import join_nonshared_inputs
from scipy import stats

from pymc_bftest.model.density import ModelDensity

HERE = Path(__file__).parent
NAUTILUS_MOST_DIMENSIONS = 10


def has_r_package(name: str) -> bool:
    command = ["Rscript", "-e", f"library({name})"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def why_absent(peer: str) -> str:
    if peer == "R" and not has_r_package("bridgesampling"):
        return "R's bridgesampling is not installed (Debian: r-cran-bridgesampling)"
    if peer == "nautilus" and not importlib.util.find_spec("nautilus"):
        return "nautilus is not installed (pip install nautilus-sampler)"
    return ""


class Peers:
    def __init__(self, model: pm.Model) -> None:
        self.model, self.density = model, ModelDensity(model)
        self._logp = None

    def R(self, idata, seed: int) -> dict:
        """bridge_sampler on the same draws, calling back to PyMC's compiled density."""
        if self.model.discrete_value_vars:
            return {}
        if self._logp is None:
            point = {block.value.name: np.zeros(block.shape) for block in self.density.blocks}
            (logp,), flat = join_nonshared_inputs(point, [self.model.logp()], self.model.value_vars)
            self._logp = pm.compile([flat], logp)
        chains, draws = (idata["posterior"].sizes[axis] for axis in ("chain", "draw"))
        points = self._points(idata)
        results = {}
        with tempfile.TemporaryDirectory() as folder:
            points.T.tofile(f"{folder}/draws")
            sizes = map(str, (draws, chains, self.density.dim, seed))
            command = ["Rscript", str(HERE / "bridge.R"), f"{folder}/draws", *sizes]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen(command, text=True, bufsize=1, **pipes) as r:
                for line in r.stdout:
                    word, *fields = line.split()
                    if word == "at":
                        value = float(self._logp(np.array([float.fromhex(x) for x in fields])))
                        print(repr(value).replace("inf", "Inf"), file=r.stdin)
                    else:
                        results[f"R {word}"] = (
                            float(fields[0].replace("NA", "nan")),
                            float(fields[1]),
                        )
        return results

    def smc(self, idata, seed: int) -> dict:
        """pm.sample_smc with its defaults, averaged over four chains."""
        if any(value is not None for value in self.model.rvs_to_initial_values.values()):
            return {}  # initval= would put every particle on one point
        start = time.perf_counter()
        trace = pm.sample_smc(
            model=self.model,
            chains=4,
            cores=1,
            random_seed=seed,
            progressbar=False,
            compute_convergence_checks=False,
        )
        stages = trace["sample_stats"]["log_marginal_likelihood"].to_numpy()
        estimate = np.mean([np.asarray(chain, float).ravel()[-1] for chain in stages])
        return {"sample_smc": (estimate, time.perf_counter() - start)}

    def nautilus(self, idata, seed: int) -> dict:
        """Nested sampling, given our batched density and a wide reference around the draws."""
        from nautilus import Sampler

        if self.model.discrete_value_vars or self.density.dim > NAUTILUS_MOST_DIMENSIONS:
            return {}
        points = self._points(idata)
        reference = stats.norm(points.mean(axis=0), 3 * points.std(axis=0))
        start = time.perf_counter()
        sampler = Sampler(
            reference.ppf,
            lambda x: self.density.log_density(x) - reference.logpdf(x).sum(axis=1),
            n_dim=self.density.dim,
            vectorized=True,
            pass_dict=False,
            seed=seed,
        )
        sampler.run()
        return {"nautilus": (sampler.log_z, time.perf_counter() - start)}

    def _points(self, idata) -> np.ndarray:
        names = [block.name for block in self.density.blocks]
        return self.density.unconstrain(
            {n: np.concatenate(idata["posterior"][n].values) for n in names}
        )
