"""Processes that share a card take turns, and those that have a choice take a card each."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from plugbench.checking import arguments, runner
from plugbench.core.errors import UsageError
from plugbench.device import discovery, locks
from plugbench.pytest_plugin import devices
from plugbench.storage import provenance

CARD = replace(discovery.CPU, uuid="GPU-0c1d2e3f")
"""Host memory, which is locked as a card is."""
OP = """
import os, time

def run(inputs, outputs, stream):
    os.mkdir({mark!r})
    time.sleep(0.005)
    os.rmdir({mark!r})
    outputs[0][...] = inputs[0]
"""


@pytest.fixture(autouse=True)
def _own_locks(tmp_path, monkeypatch):
    monkeypatch.setenv(locks.FOLDER, str(tmp_path))
    monkeypatch.setattr(locks, "_claimed", {})


def checked(tmp_path, device, **settings):
    settings |= {"inputs": ["x:fp32:8"], "skip": ["contexts", "leaks", "shrinking"]}
    options = arguments.options_of(f"{tmp_path}/op.py:run", reference="identity", **settings)
    return runner.run(options, device).status


def test_ops_that_would_disturb_each_other_pass_on_a_shared_card(tmp_path):
    (tmp_path / "op.py").write_text(OP.format(mark=str(tmp_path / "in use")))
    with ThreadPoolExecutor(3) as pool:
        assert [*pool.map(checked, [tmp_path] * 3, [CARD] * 3)] == ["passed"] * 3


def test_waiting_is_no_hang_and_spends_no_budget(tmp_path):
    (tmp_path / "op.py").write_text(OP.format(mark=str(tmp_path / "in use")))

    def check():
        began = time.monotonic() - locks.clock()
        return checked(tmp_path, CARD, timeout=1), time.monotonic() - locks.clock() - began

    with ThreadPoolExecutor(1) as pool:
        with locks.turn(CARD), locks.turn(CARD):
            waiting = pool.submit(check)
            time.sleep(3)
            assert not waiting.done()
        status, waited = waiting.result()
    assert (status, waited > 0) == ("passed", True)


def test_another_card_is_free_and_so_is_one_whose_holder_was_killed():
    code = (
        "from plugbench.device import discovery, locks\n"
        f"with locks.turn(discovery.DeviceInfo(name='', uuid={CARD.uuid!r})):\n"
        "    print(flush=True)\n    input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as holder:
        holder.stdout.readline()
        with locks.turn(replace(CARD, uuid="GPU-other")):
            assert holder.poll() is None
        threading.Timer(0.2, holder.kill).start()
        with locks.turn(CARD):
            assert holder.wait(5) == -9


def test_each_worker_takes_the_least_used_card_and_keeps_it(monkeypatch):
    cards = [replace(CARD, uuid=f"GPU-{n}", ordinal=n) for n in range(3)]
    monkeypatch.setattr(discovery, "gpus", lambda: cards)

    def taken(settings, option=None):
        settings = {"inputs": ["x:fp32:8"], **settings}
        return devices.choose(settings, option, requires_gpu=True, is_parallel=True)[1].ordinal

    found = []
    for _ in range(4):
        locks._claimed.clear()  # as in a new process, while the earlier ones live on
        found.append(taken({"library": "libmine.so", "plugin": "Mine"}))
        assert taken({"op": "op.py:run", "device": "cuda"}) == found[-1]
        assert taken({"op": "op.py:run", "device": 1}, "all") == found[-1]
        assert taken({"op": "op.py:run", "device": 1}) == 1
        assert taken({"op": "op.py:run"}) is None
    assert found == [0, 1, 2, 0]


def test_a_folder_that_takes_no_locks_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv(locks.FOLDER, str(tmp_path / "absent"))
    with pytest.raises(UsageError, match="Set PLUGBENCH_LOCKS"), locks.turn(CARD):
        pass


def test_results_tell_cards_apart_and_hold_no_uuid():
    one, other = (provenance.environment(replace(CARD, uuid=f"GPU-0c1d2e3{n}")) for n in "01")
    assert one.card != other.card
    assert "0c1d2e3" not in repr(one)
