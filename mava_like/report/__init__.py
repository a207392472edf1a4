"""Pages, figures and rankings of runs.

This package is also the function `mava_like.report(sources, out="report.html", metric=None, ...)`,
which `mava_like.report.writing.write_report` describes.
"""

import sys
import types
from typing import TYPE_CHECKING

from mava_like.report.writing import write_report


class _CallablePackage(types.ModuleType):
    """Any import from this package binds `mava_like.report` to it, and would displace a function."""

    __call__ = staticmethod(write_report)


if TYPE_CHECKING:
    report = write_report
else:
    report = sys.modules[__name__]
    report.__class__ = _CallablePackage
