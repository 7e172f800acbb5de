"""A program, as NVIDIA's samples are. Nothing here registers as it is imported."""

import argparse
from pathlib import Path

from bases import V3, CreatorOf, trt


class InMain(V3):
    def compute(self, x, y, addresses):
        y[...] = x * factor


class InClass(V3):
    pass


class InFunction(V3):
    pass


class Creator(CreatorOf):
    def __init__(self):
        super().__init__(InClass)


def set_up():
    creator = CreatorOf(InFunction)
    trt.get_plugin_registry().register_creator(creator, "")
    return creator


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--factor", default=2)
    arguments = parser.parse_args()
    Path("model.onnx").touch()
    registry = trt.get_plugin_registry()
    creator = CreatorOf(InMain)
    registry.register_creator(creator, "")
    factor = arguments.factor
    trt.Builder(trt.Logger())
