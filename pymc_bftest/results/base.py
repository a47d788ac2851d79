"""What every result can do: print, summarise, report and save."""

import platform
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from os import PathLike
from typing import ClassVar

import pandas as pd
import xarray as xr

from pymc_bftest.results import checksums, storage
from pymc_bftest.results.checks import Check, verdict
from pymc_bftest.results.rendering import Block, Heading, Report, as_html, as_markdown, as_text


@cache
def _installed_versions() -> dict[str, str]:
    packages = ("pymc_bftest", "pymc", "pytensor", "numpy", "scipy")
    return {name: version(name) for name in packages} | {"python": platform.python_version()}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(storage.Record, ABC):
    """Base of every result.

    Attributes
    ----------
    checks : tuple of Check
        The diagnostics, each with its value and limit.
    notes : tuple of str
        What a reader must know to interpret the result.
    versions : dict
        The packages that computed it.
    """

    #: Names the main group of the saved form.
    group: ClassVar[str]

    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=lambda: dict(_installed_versions()))

    @property
    def reliable(self) -> bool:
        """Whether every check passed. It can be False only under ``on_failure="warn"``."""
        return all(check.passed for check in self.checks)

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """The figures as a table, unrounded."""

    @abstractmethod
    def _overview(self) -> list[Block]:
        """What prints: the estimate and its error. Notes and the verdict are added to it."""

    @abstractmethod
    def _particulars(self) -> list[Block]:
        """What a report adds to the overview: hypotheses, priors, method and sample size."""

    def report(self) -> Report:
        """Markdown for a paper: hypotheses, priors, method, error, diagnostics and versions."""
        software = ", ".join(f"{name} {number}" for name, number in self.versions.items())
        return as_markdown(
            [*self._printed(), *self._particulars(), Heading("Software"), f"{software}."]
        )

    def to_datatree(self) -> xr.DataTree:
        """The saved form, which `from_datatree` restores. Its groups can sit beside draws."""
        tree = storage.store(self, self.group)
        tree[self.group]["reliable"] = self.reliable
        return tree

    def to_netcdf(self, path: str | PathLike[str]) -> None:
        """Write the saved form to a file, which `from_netcdf` restores."""
        self.to_datatree().to_netcdf(path, engine="h5netcdf")
        if isinstance(path, str | PathLike):
            checksums.seal(path)

    def _printed(self) -> list[Block]:
        return [*self._overview(), list(self.notes), verdict(self.checks)]

    def __repr__(self) -> str:
        return as_text(self._printed())

    def _repr_html_(self) -> str:
        return as_html(self._printed())
