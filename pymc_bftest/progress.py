"""A progress bar that stays out of sight while the work is short."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from pymc_bftest.arguments import flag

QUIET_SECONDS = 2.0
LOG_SECONDS = 20.0


class Advance(Protocol):
    def __call__(self, amount: float, /, doing: str = "") -> None:
        """``doing`` names the task in hand, from now on."""


@contextmanager
def progress(description: str, total: float | None, *, enabled: bool = True) -> Iterator[Advance]:
    """Yield ``advance(amount)``. The bar appears once the work has lasted `QUIET_SECONDS`."""
    in_notebook = Console().is_jupyter
    # Rich's own notebook mode needs ipywidgets; a line that rewrites itself needs nothing.
    console = Console(stderr=True, force_jupyter=False, force_terminal=in_notebook or None)
    if not flag("progressbar", enabled):
        yield lambda amount, doing="": None
        return
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        redirect_stdout=False,
        redirect_stderr=False,
        transient=not in_notebook,
    )
    task = bar.add_task(description, total=total)
    show_at = time.monotonic() + QUIET_SECONDS

    def advance(amount: float, /, doing: str = "") -> None:
        nonlocal show_at
        bar.update(task, advance=amount, description=f"{description}: {doing}" if doing else None)
        if bar.live.is_started or time.monotonic() < show_at:
            return
        if console.is_terminal:
            bar.start()
        else:  # a log cannot be redrawn, so it gets a line now and then
            console.print(bar)
            show_at = time.monotonic() + LOG_SECONDS

    try:
        yield advance
    finally:
        show_at = math.inf  # a result may keep ``advance``, which must not show the bar again
        if bar.live.is_started:
            bar.stop()
