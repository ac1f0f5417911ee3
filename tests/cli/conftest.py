import sys
from typing import NamedTuple

import pytest

from ptoc.cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def ptoc_command(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(each) for each in arguments])
        return Done(exit.value.code, *capsys.readouterr())

    return run
