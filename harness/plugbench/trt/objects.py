"""C++ objects through their virtual tables: a plugin's that we call, and ours that it calls."""

import ctypes as c
import functools
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

from plugbench.device import abi
from plugbench.trt import interface
from plugbench.trt.interface import Method

_WORD = c.sizeof(c.c_void_p)
_SLOTS = 32
"""More than any table of ours has."""


@functools.cache
def _prototype(method: Method, major: int) -> Any:
    types: dict[str, Any] = interface.layouts(major).types
    return c.CFUNCTYPE(types[method.result], c.c_void_p, *(types[one] for one in method.arguments))


class CppObject:
    """Its attributes are its virtual methods."""

    def __init__(self, address: int, interface_name: str, major: int) -> None:
        self.address, self.interface, self.major = address, interface_name, major

    def prototype(self, name: str) -> Any:
        return _prototype(interface.methods(self.interface, self.major)[name], self.major)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in interface.methods(self.interface, self.major):
            raise AttributeError(name)
        method = interface.methods(self.interface, self.major)[name]
        table = c.c_size_t.from_address(self.address).value
        target = c.c_size_t.from_address(table + _WORD * method.slot).value
        bound = functools.partial(self.prototype(name)(target), self.address)
        setattr(self, name, bound)
        return bound


class Provided:
    """A C++ object whose methods are those of the same name here. Any others return null."""

    INTERFACE: ClassVar[str]
    _all: ClassVar["weakref.WeakValueDictionary[int, Provided]"] = weakref.WeakValueDictionary()

    def __init__(self, major: int) -> None:
        self._words = (c.c_void_p * 4)()
        self.address = c.addressof(self._words)
        # Some of TensorRT's classes forward to a second object. Here that is the same one.
        own: Any = type(self)
        kind = interface.KINDS.get(self.INTERFACE, self.INTERFACE.encode())
        self._words[:] = [_table_of(own, major), self.address, lasting_text(kind), _dims_callback()]
        self._all[self.address] = self

    @classmethod
    def at(cls, address: int | None) -> Any:
        return cls._all.get(address or 0)


@functools.cache
def _table_of(own: type[Provided], major: int) -> int:
    def forward(name: str, address: int, *arguments: object) -> object:
        found = Provided.at(address)
        return getattr(found, name)(*arguments) if found else 0

    native, slots = abi.library("cpu"), {}
    for name, method in interface.methods(own.INTERFACE, major).items():
        if name == "getInterfaceInfo":
            slots[method.slot] = native.pb_provided_info
        elif method.result == "E":
            slots[method.slot] = native.pb_provided_dims
        elif hasattr(own, name):
            slots[method.slot] = _prototype(method, major)(functools.partial(forward, name))
    return _table(slots)


@functools.cache
def _dims_callback() -> int | None:
    """ctypes cannot return a structure, so native code returns the one that this fills."""

    def fill(address: int, result: int, *arguments: int) -> None:
        dims = Provided.at(address).getOutputDimensions(*arguments)
        c.memmove(result, c.addressof(dims), c.sizeof(dims))

    words = c.c_void_p, c.c_void_p, c.c_int32, c.c_void_p, c.c_int32, c.c_void_p
    _CALLBACKS.append(callback := c.CFUNCTYPE(None, *words)(fill))
    return c.cast(callback, c.c_void_p).value


def _table(functions: dict[int, Any]) -> int:
    native = abi.library("cpu")
    _CALLBACKS.extend(functions.values())
    each = (functions.get(slot, native.pb_provided_null) for slot in range(_SLOTS))
    addresses = [c.cast(function, c.c_void_p).value or 0 for function in each]
    return _forever([0, native.pb_provided_type(), *addresses]) + 2 * _WORD


_CALLBACKS: list[object] = []


def _forever(words: list[Any]) -> int:
    """Memory that outlives Python, since a library may use it as the process ends."""
    allocate = c.CFUNCTYPE(c.c_size_t, c.c_size_t)(("malloc", c.CDLL(None)))
    address: int = allocate(_WORD * len(words))
    (c.c_size_t * len(words)).from_address(address)[:] = words
    return address


@functools.cache
def lasting_text(text: bytes) -> int:
    return int(c.CFUNCTYPE(c.c_size_t, c.c_char_p)(("strdup", c.CDLL(None)))(text))


def _for_every_version(name: str, method: str, function: Any, link: int = 0) -> int:
    """A library is given these before its version can be read. No two versions' slots collide."""
    slots = {}
    for major in interface.MAJORS:
        for own, found in interface.methods(name, major).items():
            slots[found.slot] = function if own == method else abi.library("cpu").pb_provided_info
    return _forever([_table(slots), link, lasting_text(name.encode())])


@functools.cache
def inert() -> int:
    """An object of any class, whose methods all return null."""
    return _forever([_table({})])


@functools.cache
def logger(native: c.CDLL) -> int:
    """It prints warnings and errors, and keeps the errors for `complaints`."""
    return _for_every_version("ILogger", "log", native.pb_provided_log)


@functools.cache
def logger_finder(native: c.CDLL) -> int:
    link = logger(native)
    return _for_every_version("ILoggerFinder", "findLogger", native.pb_provided_link, link)


def complaints(native: c.CDLL) -> str:
    """The errors that a library or the suite's adapter has logged since this was last asked."""
    return " ".join(native.pb_take_complaints().decode(errors="replace").split())
