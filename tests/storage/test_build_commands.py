"""A build sees none of a hook's variables, and nothing that it starts outlives it."""

import shlex
import sys
from pathlib import Path

import pytest

from plugbench.core.errors import UsageError
from plugbench.storage import builds

STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if pid := os.fork():
    os.setpgid(pid, pid)
    print(pid)
else:
    time.sleep(60)
"""


def test_it_keeps_the_users_git_settings_and_loses_the_repositorys(tmp_path, monkeypatch):
    for name in ("DIR", "INDEX_FILE", "NAMESPACE", "QUARANTINE_PATH", "CONFIG_PARAMETERS", "SSH"):
        monkeypatch.setenv(f"GIT_{name}", "'of.user'")
    builds.run("env | grep of.user | cut -d= -f1 | sort >seen", tmp_path)
    assert (tmp_path / "seen").read_text().split() == ["GIT_CONFIG_PARAMETERS", "GIT_SSH"]


def test_a_process_in_a_group_of_its_own_that_ignores_sigterm_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "_GRACE_SECONDS", 0.3)
    builds.run(shlex.join([sys.executable, "-c", STUBBORN]) + " >pid", tmp_path)
    stat = Path("/proc", (tmp_path / "pid").read_text().strip(), "stat")
    assert not stat.exists() or ") Z " in stat.read_text()


def test_a_failure_has_its_status_and_both_streams(tmp_path):
    with pytest.raises(UsageError, match=r"status 3\. It said:\nout\nerr$"):
        builds.run("cat; wait; echo out; echo err >&2; exit 3", tmp_path)
