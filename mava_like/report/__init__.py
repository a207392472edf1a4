"""Pages, figures and rankings of runs.

This package is also the function `mava_like.report(sources, out="report.html", metric=None, ...)`,
which `mava_like.report.writing.write_report` describes.
"""

import importlib
import sys
import types
from typing import Any

from mava_like.report.writing import write_report


class _CallablePackage(types.ModuleType):
    """Any import from this package binds `mava_like.report` to it, and would displace a function."""

    __call__ = staticmethod(write_report)

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle knows only plain modules, and a script's nodes may refer to this one."""
        return importlib.import_module, (__name__,)


sys.modules[__name__].__class__ = _CallablePackage
