"""What only a model's author can know about it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pymc as pm
from pytensor.graph.basic import Variable

from pymc_bftest.arguments import one_of
from pymc_bftest.errors import InputError, UnsupportedModelError
from pymc_bftest.results.numbers import listed

ROLES = ("prior", "likelihood")


@dataclass(frozen=True)
class Declarations:
    """The keywords of `evidence` that vouch for parts of a model."""

    #: The role of each Potential: ``"prior"``, which is normalised for you, or ``"likelihood"``,
    #: which is taken as it is.
    potentials: Mapping[str, str] = field(default_factory=dict)
    #: Variables whose density, hand-written or unknown to us, integrates to one.
    normalized: Sequence[str] = ()
    #: Variables with an improper prior that every model in the comparison has too.
    shared_improper: Sequence[str] = ()

    def __post_init__(self) -> None:
        potentials = {} if self.potentials is None else self.potentials
        if not isinstance(potentials, Mapping):
            raise InputError(
                'potentials must map each Potential\'s name to "prior" or "likelihood", not be '
                f"{potentials!r}."
            )
        for name, role in potentials.items():
            one_of(f"potentials[{name!r}]", role, ROLES)
        roles = dict(zip(_names("potentials", potentials), potentials.values(), strict=True))
        object.__setattr__(self, "potentials", roles)
        for keyword in ("normalized", "shared_improper"):
            object.__setattr__(self, keyword, _names(keyword, getattr(self, keyword)))

    def check_against(self, model: pm.Model) -> None:
        """Refuse a name that the model lacks, and a Potential that has no role."""
        potentials = [potential.name for potential in model.potentials]
        variables = [rv.name for rv in model.basic_RVs]
        whole = [name.removesuffix("_observed") for name in variables]  # imputed ones, undivided
        _check_among("potentials", self.potentials, potentials, "Potentials")
        _check_among("normalized", self.normalized, {*variables, *whole}, "random variables")
        free = [rv.name for rv in model.free_RVs]
        _check_among("shared_improper", self.shared_improper, free, "free variables")
        if undeclared := [name for name in potentials if name not in self.potentials]:
            example = ", ".join(f'{name!r}: "prior"' for name in undeclared)
            raise UnsupportedModelError(
                f"Only you know whether the Potential {listed(undeclared)} is part "
                "of the prior, which must then be normalised again, or is a normalised likelihood. "
                f'Say so with potentials={{{example}}}, or with "likelihood".'
            )

    def vouches_for(self, name: str) -> bool:
        whole = name.removesuffix("_observed").removesuffix("_unobserved")
        return name in self.normalized or whole in self.normalized


def _names(keyword: str, given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    several = isinstance(given, Iterable) and not isinstance(given, str | Variable)
    names = tuple(getattr(item, "name", item) for item in (given if several else [given]))
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{keyword} must hold names of variables, not {given!r}.")
    return names


def _check_among(keyword: str, names: Iterable[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            choices = listed(sorted(known)) or "it has none"
            raise InputError(
                f"{keyword} names {name!r}, which is not among the model's {what} ({choices})."
            )
