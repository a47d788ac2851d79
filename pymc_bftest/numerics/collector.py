"""Keeps Python's garbage collector from rescanning every graph while many are being built."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

#: Collections of the middle generation between two full ones. Python's own figure is 10.
BETWEEN_FULL_COLLECTIONS = 200


@contextmanager
def few_full_collections() -> Iterator[None]:
    """With PyMC loaded each takes a fifth of a second. Young garbage is collected as usual."""
    young, middle, old = gc.get_threshold()
    if threading.current_thread() is not threading.main_thread() or not old:
        yield
        return
    gc.set_threshold(young, middle, max(old, BETWEEN_FULL_COLLECTIONS))
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
