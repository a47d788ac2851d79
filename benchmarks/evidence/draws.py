"""Independent MCMC runs of a case, sampled once and kept on disk."""

from pathlib import Path

import pymc as pm
import xarray as xr

CACHE = Path(__file__).parent.parent / ".cache"
SETTINGS = {"draws": 1000, "tune": 1000, "chains": 4, "cores": 1}


def paths_of_runs(case, runs: int) -> list[Path]:
    # Case files may reuse a name for another model, but then not its evidence.
    paths = [
        CACHE / f"{case.name}{case.log_evidence:+.3f}-{seed}.nc" for seed in range(1, runs + 1)
    ]
    missing = [(seed, path) for seed, path in enumerate(paths, start=1) if not path.exists()]
    if missing:
        CACHE.mkdir(exist_ok=True)
        sample = _sampler(case.build())
        for seed, path in missing:
            tree = sample(seed)
            groups = {name: tree[name].to_dataset() for name in ("posterior", "sample_stats")}
            plain = {name: group.drop_attrs() for name, group in groups.items()}
            xr.DataTree.from_dict(plain).to_netcdf(path, engine="h5netcdf")
    return paths


def _sampler(model):
    import nutpie

    if model.discrete_value_vars:
        return lambda seed: pm.sample(model=model, random_seed=seed, quiet=True, **SETTINGS)
    compiled = nutpie.compile_pymc_model(model, var_names=[rv.name for rv in model.free_RVs])
    return lambda seed: nutpie.sample(
        compiled, seed=seed, save_warmup=False, progress_bar=False, **SETTINGS
    )
