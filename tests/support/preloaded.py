"""Starts Python programs as forks of a process that has done their imports.

Most of a short command is imports, in the command and again in its fork server. A fork is still a
process of its own, with the arguments, folder, environment and descriptors that it is given, and
it ends as Python does. A program whose environment would change how Python starts gets a new one.
"""

import contextlib
import fcntl
import gc
import importlib
import os
import pkgutil
import runpy
import socket
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection
from pathlib import Path

SABOTAGE = Path(__file__).parent / "sabotage"
FORK_SERVER = "plugbench.execute.fork_server"
_IMPORTS = {
    "worker": ("plugbench.execute", "plugbench.subjects", "plugbench.suite", "numpy.ma"),
    "command": ("plugbench.cli", "plugbench.asv_glue", "asv_runner", "numpy.ma"),
}
"""By kind of program, each with the modules directly inside it."""
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG")

_Popen = subprocess.Popen
_parents = {}
"""By kind, the socket that asks for a fork."""
_started_with = {}


def _start_up_variables(environment):
    found = {name: text for name, text in environment.items() if name.startswith(_READ_AT_START)}
    found.pop("PYTHONNOUSERSITE", None)  # asv sets it, and the imports are done
    return {name: text for name, text in found.items() if text != str(SABOTAGE)}


class Popen(_Popen):
    """Forks plugbench's fork servers and asv's helpers, and a command if `may_fork` is given."""

    _status = None

    def __init__(self, *arguments, may_fork=False, **options):
        self._may_fork = may_fork
        super().__init__(*arguments, **options)

    def _kind(self, words, has_preexec):
        if not isinstance(words, list) or len(words) < 3 or words[0] != sys.executable:
            return None
        if words[1:3] == ["-m", FORK_SERVER]:
            return "worker"
        is_of_asv = str(words[1]).endswith("/asv/benchmark.py")  # its preexec_fn starts a group
        return "command" if is_of_asv or (self._may_fork and not has_preexec) else None

    def _execute_child(self, *arguments):
        words, _, preexec, _, passed, cwd, env, _, _, _, *pipes = arguments[:16]
        env = dict(os.environ if env is None else env)
        parent = _parents.get(self._kind(words, bool(preexec)))
        if not parent or _start_up_variables(env) != _started_with:
            super()._execute_child(*arguments)
            return
        standard = enumerate((pipes[0], pipes[3], pipes[5]))
        descriptors = {n: n if given < 0 else given for n, given in standard}
        descriptors |= {n: n for n in passed}
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(parent, [b"."], [theirs.fileno(), *descriptors.values()])
        self._close_pipe_fds(*pipes)
        self._status = Connection(ours.detach())
        self._status.send((words, os.path.realpath(cwd or "."), env, [*descriptors]))
        self.pid = self._status.recv()

    def _has_ended(self, timeout):
        if self.returncode is None and self._status.poll(timeout):
            self.returncode = self._status.recv()
            self._status.close()
        return self.returncode is not None

    def poll(self):
        if not self._status:
            return super().poll()
        self._has_ended(0)
        return self.returncode

    def wait(self, timeout=None):
        if not self._status:
            return super().wait(timeout)
        if not self._has_ended(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode


@contextlib.contextmanager
def forking():
    """Within this, `subprocess.Popen` is the one above."""
    processes = []
    for kind in _IMPORTS:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        passed = [theirs.fileno(), *(parent.fileno() for parent in _parents.values())]
        with theirs:
            command = [sys.executable, __file__, kind, *map(str, passed)]
            # Python notes at its start whether it can seek in these, and a fork's may be pipes.
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            processes.append(_Popen(command, pass_fds=passed, start_new_session=True, **pipes))
        _parents[kind] = ours
    _started_with.update(_start_up_variables(os.environ))
    subprocess.Popen = Popen
    yield
    subprocess.Popen = _Popen
    while _parents:
        _parents.popitem()[1].close()
    for process in processes:
        process.kill()
        sys.stderr.write(process.communicate()[1].decode())


def _watch(caller, child):
    """Tells the caller of its program, which dies with this process if the caller goes first."""

    def leave_with_caller():
        caller.poll(None)
        os._exit(0)

    try:
        threading.Thread(target=leave_with_caller).start()
        caller.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    finally:
        os._exit(0)


def _serve(requests):
    """Returns only in the fork that is to be a program, with its command line."""
    from plugbench.execute.serving import die_with

    while True:
        _, received, _, _ = socket.recv_fds(requests, 1, 16)
        if not received:
            os._exit(0)
        if not os.fork():
            break
        for descriptor in received:
            os.close(descriptor)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    caller, watcher = Connection(received[0]), os.getpid()
    words, folder, environment, numbers = caller.recv()
    if child := os.fork():
        for descriptor in (0, 1, 2, *received[1:]):
            os.close(descriptor)
        _watch(caller, child)
    die_with(watcher)
    os.setsid()
    caller.send(os.getpid())
    caller.close()
    requests.close()
    # First out of the way, since one may have the number that another is to get.
    above = max(*numbers, *received) + 1
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, above) for descriptor in received[1:]]
    for descriptor in received[1:]:
        os.close(descriptor)
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
        os.close(copy)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    return [*words[:-1], str(watcher)] if FORK_SERVER in words else words


def _main(kind, descriptor, *of_workers):
    requests = socket.socket(fileno=int(descriptor))
    del sys.path[0]
    for name in _IMPORTS[kind]:
        for inner in pkgutil.iter_modules(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(inner.name)
    if kind == "command":
        _parents.update(worker=socket.socket(fileno=int(*of_workers)), command=None)
        _parents["worker"].set_inheritable(False)
        _started_with.update(_start_up_variables(os.environ))
        subprocess.Popen = Popen
    gc.freeze()

    sys.orig_argv = words = _serve(requests)
    tempfile.tempdir = None
    sys.modules["numpy.random"].seed()
    importlib.invalidate_caches()
    if os.environ.get("PYTHONPATH") == str(SABOTAGE):
        runpy.run_path(str(SABOTAGE / "sitecustomize.py"))
    if words[1] == "-m":
        sys.argv = words[2:]
        if words[2] == FORK_SERVER:
            del sys.modules[FORK_SERVER]  # or runpy would warn
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(words[2], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words[1:]
        sys.path.insert(0, str(Path(words[1]).parent))
        runpy.run_path(words[1], run_name="__main__")


if __name__ == "__main__":
    _main(*sys.argv[1:])
