"""Keeps TensorRT's error messages, which its calls do not return."""

import ctypes

import tensorrt as trt

from plugbench.trt import objects


class Log(trt.ILogger):
    def __init__(self, native: ctypes.CDLL) -> None:
        trt.ILogger.__init__(self)
        self._native, levels = native, trt.ILogger.Severity
        self._error_levels = levels.INTERNAL_ERROR, levels.ERROR
        self._warning_level = levels.WARNING
        self._errors: list[str] = []
        self._warnings: list[str] = []

    def log(self, severity: trt.ILogger.Severity, msg: str) -> None:
        # TensorRT also logs while Python shuts down, when globals and builtins are gone.
        if severity in self._error_levels:
            self._errors.append(msg)
        elif severity == self._warning_level:
            self._warnings[:] = [msg]

    def take(self) -> str:
        """The errors since this was last asked, the adapter's first; or else the last warning."""
        said = [objects.complaints(self._native), *(self._errors or self._warnings)]
        self._errors, self._warnings = [], []
        distinct = dict.fromkeys(" ".join(text.split()) for text in said if text)
        return " ".join(distinct) or "(no message)"
