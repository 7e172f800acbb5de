"""A captured CUDA graph, with the names of its kernels and the addresses that it uses."""

import contextlib
import ctypes
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from plugbench.core.errors import HarnessError
from plugbench.device.base import Graph
from plugbench.device.driver import checked, cu

_TYPE = cu.CUgraphNodeType
_KERNEL = _TYPE.CU_GRAPH_NODE_TYPE_KERNEL
_UNKNOWN = (HarnessError, RuntimeError)
"""The second is for a function that the driver lacks, as those before 550 do."""


class CudaGraph(Graph):
    def __init__(self, graph: Any, executable: Any, stream: Any) -> None:
        self._graph, self._executable, self._stream = graph, executable, stream

    def replay(self) -> None:
        checked(cu.cuGraphLaunch(self._executable, self._stream))

    def close(self) -> None:
        checked(cu.cuGraphExecDestroy(self._executable))
        checked(cu.cuGraphDestroy(self._graph))

    def kernels(self) -> frozenset[str] | None:
        with contextlib.suppress(*_UNKNOWN):
            nodes = (node for kind, node in _nodes(self._graph) if kind == _KERNEL)
            functions = (checked(cu.cuGraphKernelNodeGetParams(node)).func for node in nodes)
            return frozenset(checked(cu.cuFuncGetName(one)).decode() for one in functions)
        return None

    def addresses(self) -> set[int]:
        """Every word of its kernels' arguments that could be one, and the ends of its copies."""
        found = set[int]()
        for kind, node in _nodes(self._graph):
            with contextlib.suppress(*_UNKNOWN):
                if kind == _KERNEL:
                    found.update(_arguments(checked(cu.cuGraphKernelNodeGetParams(node))))
                elif kind == _TYPE.CU_GRAPH_NODE_TYPE_MEMSET:
                    found.add(int(checked(cu.cuGraphMemsetNodeGetParams(node)).dst))
                elif kind == _TYPE.CU_GRAPH_NODE_TYPE_MEMCPY:
                    copy = checked(cu.cuGraphMemcpyNodeGetParams(node))
                    ends = copy.srcDevice, copy.dstDevice, copy.srcHost, copy.dstHost
                    found.update(map(int, ends))
        return {word for word in found if 1 << 32 <= word < 1 << 57}


def _nodes(graph: Any) -> Iterator[tuple[Any, Any]]:
    _, count = checked(cu.cuGraphGetNodes(graph, 0))
    for node in checked(cu.cuGraphGetNodes(graph, count))[0] if count else ():
        kind = checked(cu.cuGraphNodeGetType(node))
        if kind == _TYPE.CU_GRAPH_NODE_TYPE_GRAPH:
            yield from _nodes(checked(cu.cuGraphChildGraphNodeGetGraph(node)))
        else:
            yield kind, node


def _arguments(launch: Any) -> Iterator[int]:
    for number in itertools.count() if (table := int(launch.kernelParams)) else ():
        status, _, nbytes = cu.cuFuncGetParamInfo(launch.func, number)
        if status:
            return
        raw = ctypes.string_at(ctypes.c_size_t.from_address(table + 8 * number).value, nbytes)
        yield from np.frombuffer(raw, np.uint64, nbytes // 8).tolist()
