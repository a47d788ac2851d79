"""Runs batches of simulations through joblib, and keeps the finished ones on disk."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from pymc_bftest.arguments import RandomSeed, as_generator, recorded_seed
from pymc_bftest.design.repeated import failure_table, largest_error, notes_on_bounds
from pymc_bftest.design.studies import Batch, Outcomes, Study
from pymc_bftest.errors import DiagnosticError, InputError
from pymc_bftest.progress import progress

MANIFEST = "run.json"

type Folder = str | os.PathLike[str]


class SimulationRunner:
    """One call's simulations. A call that resumes them must have the same study and settings."""

    def __init__(
        self,
        study: Study,
        settings: Mapping[str, Any],
        random_seed: RandomSeed,
        cores: int | None,
        checkpoint: Folder | None,
        progressbar: bool,
    ) -> None:
        if cores is not None and (not isinstance(cores, int | np.integer) or cores == 0):
            raise InputError(f"cores must be a number of processes, or -1 for all, not {cores!r}.")
        self._cores, self._progressbar, self._seed = cores, progressbar, random_seed
        self.entropy = int(as_generator(random_seed).integers(2**63))
        self._study, self._saved = study, None
        if checkpoint is not None:
            test = [study.title, repr(study.alternative), repr(study.null)]
            identity = {"test": test, "truth": study.truth, **settings}
            self._saved = Checkpoint(checkpoint, identity, self.entropy, random_seed is not None)
            self.entropy = self._saved.entropy

    def generator(self) -> np.random.Generator:
        """For whatever is random outside the batches."""
        return np.random.default_rng([self.entropy, 2**32 - 1])

    def simulate(self, jobs: Sequence[tuple[Study, Batch]]) -> list[Outcomes]:
        """The outcomes of each job, which is split into batches of its study's size."""
        parts = [whole.split(study.batch_size(whole.size)) for study, whole in jobs]
        work = [(s, batch) for (s, _), own in zip(jobs, parts, strict=True) for batch in own]
        done = self._saved.load(work) if self._saved else {}
        # The pickler of joblib's processes fails on PyMC's variables, and cloudpickle does not.
        portable = partial(joblib.wrap_non_picklable_objects, keep_wrapper=False)
        calls = [joblib.delayed(_run)(portable(s), batch) for s, batch in work if batch not in done]
        total = sum(whole.size for _, whole in jobs)
        with progress("Simulations", total, enabled=self._progressbar) as advance:
            advance(sum(batch.size for batch in done))
            for batch, outcomes in _as_finished(calls, self._cores):
                done[batch] = outcomes
                if self._saved:
                    self._saved.save(batch, outcomes)
                advance(batch.size)
        if all(all(outcomes.failures) for outcomes in done.values()):
            first = done[work[0][1]].failures[0]
            raise DiagnosticError(f"All {total:,} simulations failed, the first with {first}")
        return [Outcomes.joined([done[batch] for batch in own]) for own in parts]

    def result_fields(self, outcomes: Sequence[Outcomes]) -> dict[str, Any]:
        """Those that `DesignAnalysis` and `Calibration` both have."""
        errors = np.concatenate([each.figures["error"] for each in outcomes])
        return {
            "title": self._study.title,
            "alternative": self._study.alternative,
            "null": self._study.null,
            "numerical_error": largest_error(errors),
            "failures": failure_table(reason for each in outcomes for reason in each.failures),
            "random_seed": recorded_seed(self._seed),
            "notes": (*self._study.notes, *notes_on_bounds(errors)),
        }


def _as_finished(calls: Sequence[Any], cores: int | None) -> Iterator[tuple[Batch, Outcomes]]:
    backend, _ = joblib.parallel.get_active_backend()
    if backend.supports_return_generator:
        yield from joblib.Parallel(cores, return_as="generator_unordered", batch_size=1)(calls)
        return
    # "multiprocessing" returns only whole lists. Short ones keep progress and checkpoints going.
    with joblib.Parallel(cores, batch_size=1) as parallel:
        for wave in batched(calls, 4 * joblib.effective_n_jobs(parallel.n_jobs)):
            yield from parallel(wave)


def _run(study: Study, batch: Batch) -> tuple[Batch, Outcomes]:
    return batch, study.run(batch)


class Checkpoint:
    """A folder with one file for each finished batch. Only the calling process writes to it."""

    def __init__(
        self, folder: Folder, identity: Mapping[str, Any], entropy: int, seeded: bool
    ) -> None:
        wanted = json.loads(json.dumps({**identity, "random_seed": entropy}))
        try:
            self._folder = Path(folder).expanduser()
            self._folder.mkdir(parents=True, exist_ok=True)
            manifest = self._folder / MANIFEST
            if not manifest.exists():
                _write_atomically(manifest, lambda file: file.write(json.dumps(wanted).encode()))
            found = dict(json.loads(manifest.read_text()))
        except (OSError, TypeError, ValueError) as error:
            raise InputError(
                f"checkpoint must be a folder of its own that can be written to ({error})."
            ) from error
        # Without a seed, the run goes on with the one that it began with.
        names = [name for name in wanted if seeded or name != "random_seed"]
        if changed := [name for name in names if found.get(name) != wanted[name]]:
            raise self._other_run(f"it differs in {', '.join(changed)}")
        self.entropy: int = found["random_seed"]

    def load(self, work: Sequence[tuple[Study, Batch]]) -> dict[Batch, Outcomes]:
        """The finished batches. One is run again, since the manifest cannot describe a function."""
        saved = [(study, batch) for study, batch in work if self._path(batch).exists()]
        done = {batch: self._read(batch) for _, batch in saved}
        for study, batch in saved[-1:]:
            if not _agree(done[batch], study.run(batch)):
                raise self._other_run(
                    "repeating some of its simulations gives other Bayes factors, so the test or "
                    "the data have changed, or random numbers come from outside the given rng"
                )
        return done

    def save(self, batch: Batch, outcomes: Outcomes) -> None:
        arrays: dict[str, Any] = {"failures": json.dumps(outcomes.failures), **outcomes.figures}
        _write_atomically(self._path(batch), lambda file: np.savez(file, **arrays))

    def _read(self, batch: Batch) -> Outcomes:
        with np.load(self._path(batch)) as file:
            arrays = dict(file)
        return Outcomes(failures=json.loads(str(arrays.pop("failures"))), figures=arrays)

    def _path(self, batch: Batch) -> Path:
        return self._folder / f"batch-{batch.stream}-{batch.looks[-1]}-{batch.start}.npz"

    def _other_run(self, cause: str) -> InputError:
        return InputError(
            f"The checkpoint '{self._folder}' belongs to another run: {cause}. Repeat the "
            "original call, or give a new folder."
        )


def _write_atomically(path: Path, write: Any) -> None:
    unfinished = path.with_suffix(".partial")
    with unfinished.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)


def _agree(old: Outcomes, new: Outcomes) -> bool:
    """To within the Bayes factors' own errors, since a test may have its own random numbers."""
    before, after = old.figures["log_bf"], new.figures["log_bf"]
    both = ~np.isnan(before) & ~np.isnan(after)
    allowed = 6 * np.hypot(old.figures["error"], new.figures["error"])[both] + 1e-8
    close = np.isclose(before[both], after[both], rtol=1e-8, atol=np.nan_to_num(allowed))
    return bool(close.all()) and bool(both.any() or all(old.failures) == all(new.failures))
