"""Turns whatever an environment draws into an RGB array."""

import io
import subprocess
from typing import Any

import numpy as np

from mava_like.errors import UsageError, import_extra


def as_rgb(picture: Any) -> np.ndarray | None:
    """Takes a Matplotlib figure, SVG text, a PIL image or bytes. Returns None for anything else.

    Bytes may be a frame or an image observation: perhaps in a batch, grey, or a stack of grey ones.
    """
    if isinstance(picture, str):
        return _rasterised(picture) if "<svg" in picture else None
    # As `plt.subplots` and `imshow` return it, too.
    figure = getattr(
        picture[0] if isinstance(picture, tuple) and picture else picture, "figure", None
    )
    if figure is not None:
        figure.canvas.draw()
        picture = np.asarray(figure.canvas.buffer_rgba())
    is_array = isinstance(picture, list) or {"__array__", "__array_interface__"} & {*dir(picture)}
    frame = np.asarray(picture if is_array else [])
    frame = frame[0] if frame.ndim == 4 else frame
    if frame.dtype != np.uint8 or frame.ndim not in (2, 3):
        return None
    if frame.ndim == 3 and frame.shape[2] in (3, 4):
        return frame[..., :3]
    grey = frame if frame.ndim == 2 else frame[..., 0] if frame.shape[2] == 1 else frame[-1]
    return np.stack([grey] * 3, axis=-1)


def _rasterised(svg: str) -> np.ndarray:
    from matplotlib.image import imread

    ffmpeg = import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe()
    data = svg.encode()
    source = "-f", "svg_pipe", "-frame_size", str(len(data)), "-i", "-"
    command = [ffmpeg, "-v", "error", *source, "-f", "image2pipe", "-c:v", "png", "-"]
    ran = subprocess.run(command, input=data, capture_output=True)
    if ran.returncode:
        raise UsageError(
            f"--video: the environment draws SVG, which {ffmpeg} could not read. Upgrade imageio-ffmpeg, "
            f"or set IMAGEIO_FFMPEG_EXE to an ffmpeg with librsvg. {ran.stderr.decode(errors='replace')}"
        )
    rgba = imread(io.BytesIO(ran.stdout), "png")
    on_white = 1 - rgba[..., 3:] * (1 - rgba[..., :3])
    return (255 * on_white).round().astype(np.uint8)
