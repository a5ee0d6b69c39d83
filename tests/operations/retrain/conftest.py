import pytest


@pytest.fixture
def no_reports(monkeypatch):
    """Drawing takes most of a small run's time."""
    monkeypatch.setattr("testonce.recording.recorder.render_documents", lambda *_: {})
