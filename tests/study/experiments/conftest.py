import pytest


@pytest.fixture(autouse=True, scope="module")
def run_in_process():
    """These grids take less time than starting a worker does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        yield
