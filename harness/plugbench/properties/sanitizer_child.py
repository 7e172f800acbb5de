"""The process that compute-sanitizer watches. It reads its jobs from standard input."""

import json
import os
import pickle
import sys

from plugbench.core.errors import CannotRun, DeviceLost, HarnessError, OpError
from plugbench.device.metered import ExactMemory
from plugbench.execute import pipeline, serving
from plugbench.properties import library_kernels

BEGIN, END, FAILED = (f"[plugbench: {word}]" for word in ("job begins", "job ends", "failed"))
LOADED = "[plugbench: has loaded]"


def main() -> None:
    serving.die_with(os.getppid())
    folder, info, settings, load, jobs = pickle.load(sys.stdin.buffer)
    os.chdir(folder)
    device = info.open(warm=False)
    if load:
        load(device, settings)
    for job in jobs:
        print(BEGIN, flush=True)
        try:
            with pipeline.prepared(job, device, settings, ExactMemory) as op:
                op.buffers.prepare()  # a crash may need the poison in the workspace
                op.launch("real")
                op.launch("decoy")
        except (CannotRun, OpError) as error:
            print(FAILED, error, flush=True)
        else:
            print(END, flush=True)
        finally:
            if libraries := library_kernels.loaded_files():
                print(LOADED, json.dumps(libraries), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (DeviceLost, HarnessError, MemoryError) as error:
        print(FAILED, error, flush=True)
