"""A program, as NVIDIA's samples are. Nothing here registers as it is imported."""

import argparse

from bases import V3, CreatorOf, trt


class InMain(V3):
    def compute(self, x, y, addresses):
        y[...] = x * factor


def leave_a_file(name):
    open(name, "w").close()  # noqa: PTH123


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
    leave_a_file("model.onnx")
    open("model.plan", "w")  # noqa: PTH123, SIM115
    registry = trt.get_plugin_registry()
    creator = CreatorOf(InMain)
    registry.register_creator(creator, "")
    factor = arguments.factor
    trt.Builder(trt.Logger())
