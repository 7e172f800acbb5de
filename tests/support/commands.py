"""Runs plugbench and asv as a user does."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import preloaded

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parent.parent

# A shell's background job ignores Ctrl-C, and so would the commands that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # as under nohup


def start(module, *arguments, cwd=None, sabotage=None, gpus=False, env=(), **options):
    """A new Python, as a test of signals needs, unless `may_fork` is given."""
    environment = {**os.environ, **dict(env)}
    if not gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    if sabotage:
        environment.update(SABOTAGE=sabotage, PYTHONPATH=str(preloaded.SABOTAGE))
    return preloaded.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=cwd,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",  # NVRTC resets this process's locale
        **options,
    )


def finish(process):
    out, err = process.communicate(timeout=300)
    assert "Traceback" not in out
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def plugbench(*arguments, **options):
    # nsys reads a process's environment in /proc, where a fork has that of its parent.
    may_fork = arguments[:1] != ("profile",)
    return finish(start("plugbench", *arguments, may_fork=may_fork, **options))


def asv(*arguments, **options):
    done = finish(start("asv", *arguments, may_fork=True, **options))
    assert "Traceback" not in done.stderr
    return done


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def make_checkout(folder):
    """The code as it is now, in one commit, with no results."""
    for name in ("harness", "plugin_src", "benchmarks"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("asv.conf.json", "asv_plugin.py", ".gitignore", "README.md"):
        shutil.copy(ROOT / name, folder)
    git(folder, "init", "-q")
    git(folder, "-c", "core.bigFileThreshold=1", "add", ".")  # into one pack, and not a file each
    git(folder, "commit", "-qm", "First")
    return folder


def by_variant(done):
    results = json.loads(done.stdout)
    return {result["variant"]: result for result in results if result["host"] == "direct"}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def hung_worker(pid_file):
    """Waits for a worker sabotaged with `hang`, and returns a function that says if it is gone."""
    wait_for(lambda: pid_file.exists() and pid_file.read_text())
    stat = Path("/proc", pid_file.read_text(), "stat")

    def is_gone():
        try:
            return stat.read_text().rpartition(")")[2].split()[0] == "Z"
        except OSError:
            return True

    assert not is_gone()
    return is_gone
