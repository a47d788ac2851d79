"""Posterior probabilities over a table of models."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import special

from pymc_bftest.arguments import FloatArray
from pymc_bftest.results.base import Result
from pymc_bftest.results.bayes_factor import REGIME
from pymc_bftest.results.evidence import Evidence
from pymc_bftest.results.numbers import to_error
from pymc_bftest.results.rendering import Block, Heading


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Result, saved_as="Comparison"):
    """Several models' evidences and posterior probabilities, from `compare`.

    Attributes
    ----------
    evidences : dict
        Each model's `Evidence`, by name.
    prior : dict
        Each model's prior probability, by name.
    terms : dict
        The terms that each model has, by name.

    Examples
    --------
    >>> with pm.Model() as fair:
    ...     heads = pm.Binomial("heads", n=20, p=0.5, observed=15)
    >>> with pm.Model() as loaded:
    ...     heads = pm.Binomial("heads", n=20, p=0.75, observed=15)
    >>> bft.compare({"fair": fair, "loaded": loaded}).summary()["weight"].round(3).to_dict()
    {'loaded': 0.932, 'fair': 0.068}
    """

    group: ClassVar[str] = "comparison"

    evidences: dict[str, Evidence]
    prior: dict[str, float]
    terms: dict[str, tuple[str, ...]]

    def summary(self) -> pd.DataFrame:
        """One row a model, the most probable first.

        ==================  ==========================================================
        ``rank``            From 0, by posterior probability
        ``log_evidence``    With its ``error``
        ``log_bf``          Of this model over the first, with ``log_bf_error``
        ``denominator``     The name of that first model
        ``prior``           Prior probability
        ``weight``          Posterior probability, with ``weight_error``
        ``method``          The estimator
        ``reliable``        Whether this model's estimate passed its checks
        ==================  ==========================================================
        """
        table = pd.concat([evidence.summary() for evidence in self.evidences.values()])
        table.index = pd.Index(list(self.evidences), name="model", tupleize_cols=False)
        table["prior"] = [self.prior[name] for name in self.evidences]
        with np.errstate(divide="ignore"):
            table["log_joint"] = table["log_evidence"] + np.log(table["prior"])
        table = table.sort_values("log_joint", ascending=False, kind="stable")

        log_evidence, error = table["log_evidence"].to_numpy(), table["error"].to_numpy()
        weight = special.softmax(table["log_joint"].to_numpy())
        # Delta method: d weight_i / d log_evidence_j = weight_i (δ_ij - weight_j).
        slopes = weight[:, None] * (np.eye(len(weight)) - weight)
        order, uncertainty = self._errors(table.index)
        log_bf_error = (uncertainty**order + uncertainty[0] ** order) ** (1 / order)
        log_bf_error[0] = 0.0
        return pd.DataFrame(
            {
                "rank": np.arange(len(table)),
                "log_evidence": log_evidence,
                "error": error,
                "log_bf": log_evidence - log_evidence[0],
                "log_bf_error": log_bf_error,
                "denominator": [table.index[0]] * len(table),
                "prior": table["prior"],
                "weight": weight,
                "weight_error": np.linalg.norm(slopes * uncertainty, ord=order, axis=1),
                "method": table["method"],
                "reliable": table["reliable"],
            },
            index=table.index,
        )

    def inclusion(self) -> pd.DataFrame:
        """For each term that some models lack, the evidence for the models that have it.

        Columns: the probabilities ``prior_inclusion`` and ``inclusion``, with its ``error``, and
        the inclusion Bayes factor (included over excluded) as ``log_bf``, with ``log_bf_error``.
        """
        names = [name for name, weight in self.prior.items() if weight > 0]
        log_prior = np.log([self.prior[name] for name in names])
        log_joint = log_prior + [self.evidences[name].log_evidence for name in names]
        order, uncertainty = self._errors(names)
        rows = {}
        for term in dict.fromkeys(term for name in names for term in self.terms[name]):
            has = np.array([term in self.terms[name] for name in names])
            if has.all():
                continue
            before, after = (
                special.logsumexp(values[has]) - special.logsumexp(values[~has])
                for values in (log_prior, log_joint)
            )
            shares = [special.softmax(log_joint[side]) * uncertainty[side] for side in (has, ~has)]
            error = np.linalg.norm(np.concatenate(shares), ord=order)
            prior, posterior = special.expit([before, after])
            inclusion_error = error * posterior * (1 - posterior)
            rows[term] = prior, posterior, inclusion_error, after - before, error
        columns = ["prior_inclusion", "inclusion", "error", "log_bf", "log_bf_error"]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("term")
        return table.assign(reliable=self.reliable)

    def _errors(self, names: Iterable[str]) -> tuple[int, FloatArray]:
        """The errors, and the norm that adds them: bounds add up, other errors add in squares."""
        evidences = [self.evidences[name] for name in names]
        if any(evidence.error_is_bound for evidence in evidences):
            return 1, np.array([evidence.bound for evidence in evidences])
        return 2, np.array([evidence.error for evidence in evidences])

    def _overview(self) -> list[Block]:
        table = self.summary()
        best = table.index[0]
        for column, errors in (("log_evidence", "error"), ("log_bf", "log_bf_error")):
            table[column] = list(map(to_error, table[column], table[errors]))
        table["error"] = table["error"].map("{:.2g}".format)
        table["weight_error"] = table["weight_error"].round(7).map("{:.1g}".format)
        hidden = ["denominator", "log_bf_error", *(["reliable"] if self.reliable else [])]
        return [
            Heading(f"Posterior probabilities (weight) of {len(table)} models"),
            table.drop(columns=hidden),
            f"log_bf is the log Bayes factor of each model over '{best}'.",
        ]

    def _particulars(self) -> list[Block]:
        blocks: list[Block] = []
        for name, evidence in self.evidences.items():
            blocks += [Heading(f"Model: {name}"), *evidence.specification(), *evidence.account()]
        return [*blocks, Heading("Scope"), REGIME]
