import pytest


def short_and_long(name, short, long):
    """Runs a test at a small size, and at a large one under `pytest -m soak`."""
    return pytest.mark.parametrize(name, [short, pytest.param(long, marks=pytest.mark.soak)])
