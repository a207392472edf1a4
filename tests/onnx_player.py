"""Plays recorded steps through ONNX files, with nothing but onnxruntime and NumPy.

Usage: onnx_player.py FOLDER... Each has policy.onnx and steps.npz, and gets actions.npz.
"""

import sys

sys.modules.update(dict.fromkeys(["mava_like", "jax", "haiku", "gymnasium", "onnx"]))

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402

for folder in sys.argv[1:]:
    session, steps = (
        onnxruntime.InferenceSession(f"{folder}/policy.onnx"),
        dict(np.load(f"{folder}/steps.npz")),
    )
    inputs, names, played = session.get_inputs(), [x.name for x in session.get_outputs()], []
    start = {x.name: np.zeros((1, x.shape[1]), np.float32) for x in inputs if x.name == "memory"}
    for index, is_first in enumerate(steps["is_first"]):
        if is_first:
            memory = start
        given = {x.name: steps[x.name][index][None] for x in inputs if x.name != "memory"}
        played.append(dict(zip(names, session.run(names, given | memory), strict=True)))
        memory = memory and {"memory": played[-1]["next_memory"]}
    np.savez(f"{folder}/actions.npz", **{n: np.concatenate([x[n] for x in played]) for n in names})
