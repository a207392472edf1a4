"""Observations with images: bytes on the host, floats on the device, and the convolutions."""

import gymnasium
import jax
import numpy as np
import pytest
from built_in import experience, quickly
from gymnasium import spaces
from numpy.testing import assert_allclose
from support import records
from toys import Ticker

import mava_like
from mava_like.compute.acting import as_floats
from mava_like.learning import images


class Spot(gymnasium.Env):
    """Pays 1 for naming the half of the image that holds a spot, or the other if `flip` is set."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(24, 20, 3), flips=False):
        self._shape, self._flips = shape, flips
        self.observation_space = spaces.Dict(
            {"flip": spaces.Box(-1, 1, (1,)), "screen": spaces.Box(0, 255, shape, np.uint8)}
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        half, flip = self.np_random.integers(2, size=2) * [1, self._flips]
        self._right = half ^ flip
        screen = self.np_random.integers(0, 60, self._shape, np.uint8)
        screen[:, 2 + 10 * half : 8 + 10 * half] = 255
        self._shown = {"flip": np.float32([flip - 0.25]), "screen": screen}
        return self._shown, {}

    def step(self, action):
        return self._shown, float(action == self._right), True, False, {}


@pytest.mark.parametrize(
    ("env", "own", "tuned"),
    [(Spot, False, True), (Spot, True, False), ("CartPole-v1", False, False)],
)
def test_nodes_that_hold_batches_of_images_reuse_their_memory(env, own, tuned, monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.arena_max=2")
    if not own:
        monkeypatch.delenv("GLIBC_TUNABLES")
    nodes = mava_like.build_program(mava_like.Experiment("appo", env)).nodes
    has = ["GLIBC_TUNABLES" in nodes[n].options.env for n in ("trainer", "replay", "executor/0")]
    assert has == [tuned, tuned, False]


def test_images_are_bytes_in_replay_and_floats_for_the_system():
    system, _, batch = experience(Ticker, Spot, 4, env_kwargs={"flips": True})
    pixels = 24 * 20 * 3
    stored = batch.observation["agent"].features
    assert (stored.dtype, stored.shape[-1]) == (np.uint8, pixels + 4)
    features = np.asarray(as_floats(system.spec, batch.observation)["agent"].features)
    assert features.dtype == np.float32
    assert_allclose(features[..., :pixels], stored[..., :pixels] / 255, rtol=1e-6)
    assert set(features[..., pixels].ravel()) == {-0.25, 0.75}


@pytest.mark.parametrize("shape", [(84, 84, 4), (37, 45, 1), (21, 20, 2)])
def test_the_written_gradient_is_that_of_the_convolutions(shape):
    random, layers, channels = np.random.default_rng(0), [], shape[-1]
    for width, size, _ in images._LAYERS[: 3 if shape[0] > 21 else 2]:
        weights = random.normal(0, 0.05, (size, size, channels, width))
        layers.append((np.float32(weights), np.float32(random.normal(size=width))))
        channels = width
    chunks = np.float32(random.normal(size=(2, 3, *shape)))

    def gradient(encode):
        return quickly(jax.grad(lambda layers: (encode(layers) ** 2).mean()))(layers)

    written = gradient(lambda layers: images.encode_in_chunks(layers, chunks))
    derived = gradient(lambda layers: images.activations(layers, chunks.reshape(6, *shape))[-1])
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5, rtol=1e-3), written, derived)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "shape", "config"),
    [
        ("appo", (24, 20, 3), {"batch_size": 128, "minibatch_size": 64, "recurrent_size": 32}),
        pytest.param(
            "madqn", (4, 20, 24), {"epsilon_steps": 500, "batch_size": 32}, marks=pytest.mark.slow
        ),
    ],
)
def test_learning_from_pixels(system, shape, config, tmp_path):
    experiment = mava_like.Experiment(
        system,
        Spot,
        env_kwargs={"shape": shape},
        system_config=config | {"hidden_sizes": [32], "learning_rate": 1e-3},
        launcher="inline",
        run_dir=tmp_path,
        max_steps=2000,
        eval_episodes=32,
    )
    mava_like.train(experiment)
    assert records(tmp_path, "evaluator")[-1]["mean_return"] == 1
    env, policy = Spot(shape), mava_like.load_policy(tmp_path)
    assert [env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(8)] == [1] * 8
