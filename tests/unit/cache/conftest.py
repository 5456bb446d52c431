import pytest

from unit.cache.workshop import Workshop


@pytest.fixture
def workshop(tmp_path, cache, monkeypatch):
    return Workshop.set_up(tmp_path, monkeypatch)
