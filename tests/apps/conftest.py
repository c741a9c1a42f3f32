import runpy
from pathlib import Path

import pytest


@pytest.fixture
def example():
    """The `main` of an example script."""
    return lambda name: runpy.run_path(Path(__file__).parents[2] / "scripts" / f"example_{name}.py")["main"]
