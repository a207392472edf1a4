"""Users' own systems and settings: whatever trains also resumes, and a mistake is named."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from support import status, toy_experiment
from toys import Clock, Ticker, TickerConfig

from mava_like import Experiment, NodeError, UsageError, load_policy, settings, train
from mava_like.cli.experiment_flags import read_experiment
from mava_like.experiment.planning import make_plan
from mava_like.policies.export import export_policy
from mava_like.runs import arrays
from mava_like.runs.saved_values import as_json, is_savable

NUMPY_TYPES = {np.dtype(code).name for code in "?bhiqBHIQefdFD"}
JAX_TYPES = {name for name in ml_dtypes.__all__ if name[-1].isdigit() or name.startswith("float")}


@pytest.mark.parametrize("type_name", sorted(NUMPY_TYPES | JAX_TYPES))
def test_an_array_that_can_be_written_is_read_back_the_same(type_name):
    # Once another test has imported TensorFlow, NumPy gives its type for the name "bfloat16".
    dtype = getattr(ml_dtypes, type_name, type_name)
    written = {"": np.array([[1, 0, 1], [1, 1, 0]]).astype(dtype).T, "none": np.zeros(0, dtype)}
    try:
        data = arrays.to_bytes(written)
    except Exception:
        assert not arrays.can_hold(np.dtype(dtype)) and type_name not in ("bfloat16", "float32")
        return
    assert arrays.can_hold(np.dtype(dtype))
    for name, array in arrays.from_bytes(data).items():
        assert (array.dtype, array.shape) == (dtype, written[name].shape)
        assert array.tobytes() == written[name].tobytes()


def test_bfloat16_weights_train_resume_and_export(launcher, tmp_path):
    class Half(Ticker):
        def init(self, key):
            return super().init(key) | {"half": jnp.full(3, 1.5, jnp.bfloat16)}

        def update(self, state, *others):
            ticked, metrics, priorities = super().update(state, *others)
            return state | ticked, metrics, priorities

    train(toy_experiment(tmp_path, system=Half, launcher=launcher, num_executors=1, max_steps=300))
    train(Experiment.from_run(tmp_path, system=Half, launcher="inline", max_steps=600))
    policy = load_policy(tmp_path, system=Half)
    assert policy.params["ticks"] == status(tmp_path)["counts"]["trainer_steps"]
    assert policy.params["half"].dtype == jnp.bfloat16
    assert policy.params["half"].tolist() == [1.5] * 3
    assert jax.export.deserialize(bytearray(export_policy(policy))).out_avals


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"init": lambda self, key: {"rng": jax.random.key(0)}}, "hold 'rng'.*key_data"),
        ({"init": lambda self, key: {"w": jnp.zeros(2, jnp.int4)}}, "hold 'w' as int4"),
        ({"__init__": lambda self, config, spec: None}, "must set `self.data`"),
    ],
)
def test_a_system_that_could_not_run_or_be_saved_is_refused(members, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        train(toy_experiment(tmp_path, system=type("Mistaken", (Ticker,), members)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda state: (state, {}), "must return the state, a dict of metrics"),
        (lambda state: ({}, {}, None), r"'ticks' from float32\[1\] into nothing"),
        (lambda state: ({"ticks": jnp.int32([1])}, {}, None), r"float32\[1\] into int32\[1\]"),
        (lambda state: (state, {"each": jnp.ones(3)}, None), r"metric 'each' is \(3,\)"),
        (lambda state: (state, {}, jnp.ones((8, 8))), r"priorities of \(8, 8\) for 8 sequences"),
    ],
)
def test_a_wrong_answer_from_update_is_named_without_a_restart(answer, message, tmp_path):
    class Mistaken(Ticker):
        def update(self, state, *others):
            return answer(state)

    with pytest.raises(NodeError, match=message):
        train(toy_experiment(tmp_path, system=Mistaken, system_config={"kind": "prioritized"}))
    assert status(tmp_path)["nodes"]["trainer"]["restarts"] == 0


@dataclasses.dataclass(frozen=True)
class RichConfig(TickerConfig):
    activation: Callable = jax.nn.relu
    sizes: Sequence[int] = (1, 2)
    scales: list[float] = dataclasses.field(default_factory=list)


class Rich(Ticker):
    Config = RichConfig


def test_flags_fill_lists_and_sequences():
    config = settings.build(RichConfig, {"sizes": "3, 4", "scales": "0.5,1e3"})
    assert (config.sizes, config.scales) == ((3, 4), [0.5, 1000.0])


def test_an_object_in_a_config_is_its_default_or_is_asked_for(tmp_path):
    train(toy_experiment(tmp_path, system=Rich, max_steps=100))
    assert load_policy(tmp_path).system.config.activation is jax.nn.relu
    other = {"activation": jax.nn.relu6}
    train(Experiment.from_run(tmp_path, system_config=other, max_steps=200))
    with pytest.raises(UsageError, match="system_config had 'activation' = <Python object"):
        load_policy(tmp_path)
    assert load_policy(tmp_path, system_config=other).system.config.activation is jax.nn.relu6


def test_a_script_resumes_with_its_own_objects_and_the_runs_other_values(tmp_path):
    given = {"lengths": np.array([3, 4]), "size": (2, 2), "walls": {(0, 1): 2}, "level": 1}

    def make(lengths, size, walls, level):
        return Clock(lengths=lengths.tolist())

    train(toy_experiment(tmp_path, env=make, env_kwargs=given | {"level": 2}, max_steps=100))
    with pytest.raises(UsageError, match="env_kwargs had 'lengths' = <Python object: ndarray>"):
        load_policy(tmp_path, env=make)
    resumed, _ = read_experiment([], {"env": make, "env_kwargs": given, "run_dir": tmp_path})
    kwargs = make_plan(resumed).experiment.env_kwargs
    assert [kwargs[name] is given[name] for name in ("lengths", "size", "walls")] == [True] * 3
    assert kwargs["level"] == 2


def test_numbers_and_paths_are_saved_as_their_values():
    values = [np.bool_(False), np.int64(3), np.float32(0.5), Path("a b"), {"token": "<pad>"}]
    assert json.dumps(as_json(values)) == '[false, 3, 0.5, "a b", {"token": "<pad>"}]'
    assert is_savable(values) and not is_savable([{"by_number": {1: 2}}])
