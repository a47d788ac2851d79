import pytensor
import pytest


@pytest.fixture(autouse=True)
def _interpret_graphs(request):
    """Compiling takes longer than most of these tests. The slow ones use PyMC's default."""
    slow = request.node.get_closest_marker("slow")
    with pytensor.config.change_flags(mode=pytensor.config.mode if slow else "FAST_COMPILE"):
        yield
