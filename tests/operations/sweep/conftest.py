import pytest


@pytest.fixture(autouse=True)
def _jobs_draw_no_reports(monkeypatch):
    """Drawing is most of a small job's time, and is tested elsewhere."""
    monkeypatch.setattr("testonce.recording.recorder.render_documents", lambda *_: {})
