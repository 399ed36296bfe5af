import pytest

from timlpy.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, checks its status, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        assert main([*line.split(), *map(str, more)]) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run
