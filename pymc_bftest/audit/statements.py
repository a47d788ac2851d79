"""What a result says about an audited model: its priors, its likelihood and notes."""

from collections.abc import Iterator

import pymc as pm
from pytensor.graph.basic import Variable

from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.model.describe import Describer
from pymc_bftest.model.dists import Dist, constant, random_parents
from pymc_bftest.model.shapes import shape_of


def priors_of(audit: Audit) -> dict[str, str]:
    describer = _describer(audit)
    priors = {rv.name: _prior(audit, describer, rv) for rv in audit.model.free_RVs}
    return priors | {p.name: _potential(describer, p) for p in audit.prior_potentials}


def likelihood_of(audit: Audit) -> dict[str, str]:
    model, describer = audit.model, _describer(audit)
    return {rv.name: describer.dist(audit.dists[rv]) for rv in model.observed_RVs} | {
        potential.name: _potential(describer, potential)
        for potential in audit.likelihood_potentials
    }


def _describer(audit: Audit) -> Describer:
    model = audit.model
    return Describer({v: v.name for v in (*model.basic_RVs, *model.data_vars)})


def _potential(describer: Describer, potential: Variable) -> str:
    return f"Potential({describer.expression(potential)})"


def _prior(audit: Audit, describer: Describer, rv: Variable) -> str:
    dist, image = audit.dists[rv], audit.images[rv]
    text = describer.dist(dist)
    if rv in audit.truncated or (rv in audit.shared and dist.kind != "HalfFlat" and image.first):
        text += ", within ({}, {})".format(*map(describer.expression, (image.lower, image.upper)))
    if image.ascending is not None:
        text += ", ordered" if image.ascending else ", in descending order"
    if rv not in audit.shared:
        return text
    # Two models' improper constants cancel only if all of this is the same in both.
    factors = [p for p in audit.prior_potentials if rv in random_parents([p])]
    if dist.family is None:
        factors.append(pm.logp(rv, rv, warn_rvs=False))
    texts = sorted(describer.expression(factor, exact=True) for factor in factors)
    text += "".join(f" × exp({factor})" for factor in texts)
    return f"{text}, of shape {shape_of(rv)}" if rv.type.ndim else text


def notes_on(audit: Audit) -> Iterator[str]:
    for rv, dist in audit.dists.items():
        if _has_default_start(dist):
            yield (
                f"'{rv.name}' starts from Normal(0, 100), PyMC's default init_dist, and the "
                "evidence pays for that width. Set init_dist to what you believe."
            )
    for rv, image in audit.images.items():
        if image.circular:
            yield f"'{rv.name}' is circular, and is integrated over one turn."
    for potential in audit.likelihood_potentials:
        yield (
            f"The Potential '{potential.name}' is taken as a normalised likelihood. Its data are "
            "not counted among the observations."
        )


def _has_default_start(dist: Dist) -> bool:
    if dist.kind not in ("AR", "EulerMaruyama", "RandomWalk"):
        return False
    start = dist.components[0]
    sigma = constant(start.values["sigma"]) if start.kind == "Normal" else None
    return sigma is not None and bool((sigma == 100).all())
