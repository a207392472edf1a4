"""Records the episodes that a policy plays."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mava_like.envs.adapters.base import Adapter
from mava_like.errors import UsageError, import_extra, install_hint

_FORMATS = ".mp4", ".webm", ".gif"
_DEFAULT_FPS = 30


@contextlib.contextmanager
def filming(environment: Adapter, path: Path) -> Iterator[Adapter]:
    """Gives the environment with copies that write a frame at each reset and step."""
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"--video must end in {', '.join(_FORMATS)}, but got {path.name}.")
    film = _Film(path)
    try:
        yield dataclasses.replace(
            environment, make=lambda **size: _Filmed(environment.make, size, film)
        )
    finally:
        film.close()


def prefer_offscreen_rendering() -> None:
    """MuJoCo reads this when it is imported."""
    if os.name == "posix" and not os.environ.get("DISPLAY") and os.uname().sysname == "Linux":
        os.environ.setdefault("MUJOCO_GL", "egl")


class _Film:
    """Streams frames to ffmpeg, so that a long recording needs no memory."""

    def __init__(self, path: Path) -> None:
        self._ffmpeg = import_extra("imageio_ffmpeg", "video")
        # Or it starts ffmpeg by a kind of fork that is unsafe beside JAX's threads.
        os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
        self._path = path
        self._writer: Any = None

    def add(self, frame: np.ndarray, fps: float) -> None:
        if self._writer is None:
            self._shape, suffix = frame.shape, self._path.suffix.lower()
            self._writer = self._ffmpeg.write_frames(
                f"file:{self._path}",  # Or ffmpeg would read a name with a colon as a protocol.
                frame.shape[1::-1],
                fps=fps,
                codec={".mp4": "libx264", ".webm": "libvpx", ".gif": "gif"}[suffix],
                pix_fmt_out="rgb8" if suffix == ".gif" else "yuv420p",
                macro_block_size=2,
                ffmpeg_log_level="error",
            )
            self._writer.send(None)
        if frame.shape != self._shape:
            raise UsageError(f"--video: the frames changed from {self._shape} to {frame.shape}.")
        self._writer.send(np.ascontiguousarray(frame))

    def close(self) -> None:
        if self._writer:
            self._writer.close()


class _Filmed:
    """Stands in for an environment of any kind."""

    def __init__(self, make: Callable[..., Any], size: dict[str, int], film: _Film) -> None:
        try:
            self._env = make(**size, render_mode="rgb_array")
        except TypeError:  # It may draw without being asked to, or observe images.
            self._env = make(**size)
        self._film = film
        self._fps = getattr(self._env, "metadata", {}).get("render_fps") or _DEFAULT_FPS

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **arguments: Any) -> Any:
        return self._after(self._env.reset(**arguments))

    def step(self, action: Any) -> Any:
        return self._after(self._env.step(action))

    def _after(self, answer: Any) -> Any:
        try:
            frame = (
                self._env.render() if inspect.ismethod(getattr(self._env, "render", 0)) else None
            )
        except NotImplementedError:
            frame = None
        except Exception as error:
            raise UsageError(
                f"--video: the environment's render() failed: {type(error).__name__}: {error}"
                + install_hint(error)
            ) from error
        self._film.add(_as_rgb(answer[0] if frame is None and answer else frame), self._fps)
        return answer


def _as_rgb(picture: Any) -> np.ndarray:
    """Takes a frame or an image observation, perhaps in a batch, grey, or a stack of grey ones."""
    frame = np.asarray(picture if isinstance(picture, np.ndarray | list) else [])
    frame = frame[0] if frame.ndim == 4 else frame
    if frame.dtype != np.uint8 or frame.ndim not in (2, 3):
        raise UsageError(
            "--video: the environment gives no picture. It must take render_mode='rgb_array', "
            "and return a uint8 array from render()."
        )
    if frame.ndim == 3 and frame.shape[2] in (3, 4):
        return frame[..., :3]
    grey = frame if frame.ndim == 2 else frame[..., 0] if frame.shape[2] == 1 else frame[-1]
    return np.stack([grey] * 3, axis=-1)
