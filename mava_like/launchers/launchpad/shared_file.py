"""A value in shared memory, for the other processes of this machine."""

import contextlib
import mmap
import os
import pickle
import secrets
import tempfile
from typing import Any

import cloudpickle

from mava_like.graph.runtime import NotReady

_ALIGNMENT = 64  # JAX uses an array that begins at such a multiple without copying it.


class SharedFile:
    """A `SharedValue` in a file without a name, so that no way of ending a run leaves it behind."""

    def __init__(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._header = cloudpickle.dumps(value, buffer_callback=buffers.append)
        self._file = tempfile.TemporaryFile(dir="/dev/shm")  # noqa: SIM115
        self._path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        self._token, self._spans = secrets.token_bytes(16), []
        self._file.write(self._token)
        for buffer in buffers:
            begin = self._file.seek(-self._file.tell() % _ALIGNMENT, os.SEEK_CUR)
            self._spans.append(slice(begin, begin + self._file.write(buffer.raw())))
        self._file.flush()
        os.close(os.open(self._path, os.O_RDONLY))  # Where that is not allowed, it must fail here.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_file": None}

    def open(self, seconds: float) -> Any:
        with contextlib.ExitStack() as stack:
            try:
                descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
                stack.callback(os.close, descriptor)
                # The number may stand for another file by now.
                if os.pread(descriptor, len(self._token), 0) != self._token:
                    raise NotReady
            except OSError:
                raise NotReady from None
            memory = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
        return pickle.loads(self._header, buffers=[memory[span] for span in self._spans])
