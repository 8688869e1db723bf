import pytest
from mock_providers import CLOUDS, IBMCloud, RetrievingCloud


@pytest.fixture(params=CLOUDS)
def cloud(request, monkeypatch):
    return request.param(monkeypatch)


@pytest.fixture
def ibm_cloud(monkeypatch):
    return IBMCloud(monkeypatch)


@pytest.fixture
def other_cloud(monkeypatch):
    return RetrievingCloud(monkeypatch)
