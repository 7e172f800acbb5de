"""With this folder on PYTHONPATH, a worker does SABOTAGE=variant:action to that variant."""

import ctypes
import os
import sys
import time
from pathlib import Path


def _sabotage(variant, action):
    from plugbench import hosts
    from plugbench.core.plan import Region
    from plugbench.device import tasks
    from plugbench.device.base import Gpu
    from plugbench.hosts.direct import DirectHost

    class Sabotaged(DirectHost):
        def bind(self, addresses, workspace):
            super().bind(addresses, workspace)
            self.output = addresses["hidden_out"]

        def enqueue(self):
            super().enqueue()
            device = self._device
            if action == "flip":
                at = self.output + 1001
                device.fill([tasks.task(at, Region(1), tasks.stored_at(at), mask=0x10)])
            elif action == "wild-write":
                device.fill([tasks.task(8, Region(8), tasks.constant(0))])
            elif action == "abort":
                os.abort()
            elif action == "print":
                print("a variant's own words", flush=True)
            elif action == "bug":
                raise KeyError("a mistake in the harness")
            elif action == "hang":
                if path := os.environ.get("SABOTAGE_PID_FILE"):
                    Path(path).write_text(str(os.getpid()))
                if isinstance(device, Gpu):
                    with device.gate():
                        pass
                    device.synchronize()
                    device._flags.open = 0  # a kernel that spins for a minute
                    flags = ctypes.addressof(device._flags)
                    device.native.pb_gate(flags, 60 * 10**9, device.stream)
                else:
                    time.sleep(60)

    def host(name, plan, device, memory, **options):
        if not name.endswith(f"/{variant}"):
            return DirectHost(name, plan, device, memory, **options)
        if action == "heal":
            return DirectHost("update_inputs/corrected", plan, device, memory)
        if action == "no-memory":
            device.free_bytes = lambda: 1024
        return Sabotaged(name, plan, device, memory)

    hosts.DirectHost = host


def _pose_as_two_cards():
    from plugbench.device import discovery

    cards = tuple(discovery.DeviceInfo(name="NVIDIA Card", physical_index=n) for n in (2, 5))
    discovery.gpus = lambda: cards


if os.environ.get("SABOTAGE") == "two-cards":
    _pose_as_two_cards()
elif "plugbench.execute." in " ".join(sys.orig_argv) and "SABOTAGE" in os.environ:
    _sabotage(*os.environ["SABOTAGE"].split(":"))
