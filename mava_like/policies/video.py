"""Records the episodes that a policy plays."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np

from mava_like.batch import Action, Nest
from mava_like.envs.adapters.base import Adapter
from mava_like.envs.adapters.traceable import TraceableAdapter
from mava_like.envs.step import Step, TeamObservation
from mava_like.envs.traced import SteppedFromPython, TracedEnvs
from mava_like.errors import UsageError, import_extra, install_hint
from mava_like.policies.pictures import as_rgb

_FORMATS = ".mp4", ".webm", ".gif"
_DEFAULT_FPS = 30
_CANNOT_DRAW = (
    "--video: neither this environment nor its suite can draw it. Give it a method render(state), or "
    "for gymnax render(state, params), that returns a uint8 array or a Matplotlib figure."
)


@contextlib.contextmanager
def filming(environment: Adapter, path: Path) -> Iterator[Adapter]:
    """Gives the environment with copies that write a frame at each reset and step."""
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"--video must end in {', '.join(_FORMATS)}, but got {path.name}.")
    film = _Film(path)
    try:
        if isinstance(environment, TraceableAdapter):
            with _closing_new_figures():
                yield cast(Adapter, _FilmedInJax(environment, film))
        else:
            yield dataclasses.replace(
                environment, make=lambda **size: _Filmed(environment.make, size, film)
            )
    finally:
        film.close()


def prefer_offscreen_rendering() -> None:
    """MuJoCo and Matplotlib read these when they are imported."""
    os.environ.setdefault("MPLBACKEND", "agg")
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
        can_render = inspect.ismethod(getattr(self._env, "render", None))
        picture = _drawn(self._env.render) if can_render else None
        if (frame := as_rgb(answer[0] if picture is None and answer else picture)) is None:
            raise UsageError(
                "--video: the environment gives no picture. It must take render_mode='rgb_array', "
                "and return a uint8 array from render()."
            )
        self._film.add(frame, self._fps)
        return answer


class _FilmedInJax:
    """Stands in for an adapter in JAX. Its copies are stepped from Python, so that each state is seen."""

    is_traceable = False

    def __init__(self, environment: TraceableAdapter, film: _Film) -> None:
        self._environment, self._film = environment, film
        if (painter := _drawn(environment.make().painter)) is None:
            raise UsageError(_CANNOT_DRAW)
        self._painter = painter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._environment, name)

    def make_batch(self, num_envs: int, with_state: bool = False) -> SteppedFromPython:
        return _FilmedBatch(self._environment.traced(num_envs, with_state), self._show)

    def _show(self, state: Nest) -> None:
        if (frame := as_rgb(_drawn(self._painter.draw, state))) is None:
            raise UsageError(_CANNOT_DRAW)
        self._film.add(frame, self._painter.frames_per_second)


class _FilmedBatch(SteppedFromPython):
    """An episode's first state is shown only with its first step, since that episode may not be played."""

    def __init__(self, envs: TracedEnvs, show: Callable[[Nest], None]) -> None:
        envs.is_filmed = True
        super().__init__(envs)
        self._show, self._is_first = show, True

    def reset(self, seed: int) -> TeamObservation:
        self._is_first = True
        return super().reset(seed)

    def step(self, actions: dict[str, Action]) -> Step:
        if self._is_first:
            self._show(self.filmed_states()[1])
        step = super().step(actions)
        if step.valid[0]:
            self._show(self.filmed_states()[0])
        self._is_first = step.first[0]
        return step


def _drawn(draw: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return draw(*arguments)
    except NotImplementedError:
        return None
    except Exception as error:
        raise UsageError(
            f"--video: the environment's render() failed: {type(error).__name__}: {error}"
            + install_hint(error)
        ) from error


@contextlib.contextmanager
def _closing_new_figures() -> Iterator[None]:
    """The suites draw with pyplot, which keeps each figure until it is closed."""
    from matplotlib import pyplot

    before = set(pyplot.get_fignums())
    try:
        yield
    finally:
        for number in set(pyplot.get_fignums()) - before:
            pyplot.close(number)
