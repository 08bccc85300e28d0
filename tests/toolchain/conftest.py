import tempfile

import pytest


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where tools get their scratch folders: a path with a space in it. No real Spectra is in sight."""
    folder = tmp_path / "scratch space"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    for name in ("SPECTRA_CLI", "SPECTRA_JAR", "SPECTRA_IMAGE", "JAVA_HOME", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def recordings(shared):
    return shared / "spectra" / "transcripts"
