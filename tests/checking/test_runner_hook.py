"""The hook that `init --workflow` writes keeps a fork's job off a self-hosted runner."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from commands import plugbench

OURS, FORK = {"full_name": "team/ops"}, {"full_name": "stranger/ops"}


def pull_request(origin):
    return {"pull_request": {"head": {"repo": origin}}}


@pytest.fixture(scope="module")
def hook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    done = plugbench("init", "--workflow", cwd=folder)
    assert "ACTIONS_RUNNER_HOOK_JOB_STARTED=/opt/refuse-forks.sh" in done.stdout
    return folder / ".github" / "refuse-forks.sh"


@pytest.fixture
def job(hook, tmp_path):
    """A shell stands in for the job's process: it runs the hook, and then a step in any case."""

    def job(name, event, process="Runner.Worker"):
        (tmp_path / process).symlink_to(shutil.which("bash"))
        (tmp_path / "event.json").write_text(json.dumps(event))
        (tmp_path / "json.py").write_text("raise SystemExit(0)")  # left by an earlier checkout
        variables = {
            "PATH": os.environ["PATH"],
            "GITHUB_EVENT_NAME": name,
            "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
            "GITHUB_REPOSITORY": OURS["full_name"],
        }
        words = [tmp_path / process, "-c", 'bash -e "$0"; echo "step after $?"', hook]
        return subprocess.run(
            words, env=variables, cwd=tmp_path, capture_output=True, text=True, check=False
        )

    return job


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("push", {}),
        ("pull_request", pull_request(OURS)),
        ("workflow_run", {"workflow_run": {"head_repository": OURS}}),
    ],
)
def test_the_repositorys_own_job_runs(job, name, event):
    assert job(name, event).stdout == "step after 0\n"


@pytest.mark.parametrize(
    ("name", "event", "reason"),
    [
        ("pull_request", pull_request(FORK), "from a fork"),
        ("pull_request_target", pull_request(FORK), "from a fork"),
        ("pull_request_review", pull_request(FORK), "from a fork"),
        ("pull_request", pull_request(None), "from a fork"),  # one that was deleted
        ("workflow_run", {"workflow_run": {"head_repository": FORK}}, "from a fork"),
        ("issue_comment", {}, "does not say whose code"),
        ("pull_request", {}, "KeyError"),
    ],
)
def test_no_step_of_any_other_job_runs(job, name, event, reason):
    done = job(name, event)
    assert (done.returncode, "step after" in done.stdout) == (-signal.SIGKILL, False)
    assert reason in done.stderr


def test_it_only_fails_when_it_is_tried_from_a_shell(job):
    assert job("pull_request", pull_request(FORK), "shell").stdout.endswith("step after 1\n")
