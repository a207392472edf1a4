"""A saved policy as an ONNX file, for any number of environments. docs/results.md describes it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tree
from jax.flatten_util import ravel_pytree

from mava_like.batch import Array, Nest, Observation
from mava_like.compute.acting import blank_carry
from mava_like.compute.context import unpack_context
from mava_like.envs.check import agents_with_masks
from mava_like.envs.spaces import MASK_KEY
from mava_like.errors import FatalError, import_extra
from mava_like.policies.export import act_once, blank_noise, blank_of, samples
from mava_like.policies.export_checks import (
    CHECKED_ENVS,
    CHECKED_STEPS,
    MAX_DIFFERING,
    check_acts_alone_as_in_a_batch,
    random_observations,
    rows_differ,
)
from mava_like.policies.hidden_parts import HiddenParts
from mava_like.policies.saved import Policy
from mava_like.rollout.query import pack_context

_MEMORY, _NEXT_MEMORY, _NOISE = "memory", "next_memory", "noise"


def export_onnx(policy: Policy) -> tuple[bytes, str]:
    """Returns the file, which has been checked against the policy, and its inputs and outputs."""
    runtime = import_extra("onnxruntime", "onnx")
    import_extra("onnx", "onnx")
    from mava_like.policies.onnx_graph import draw_inside, translate

    check_acts_alone_as_in_a_batch(policy)
    flat = _FlatPolicy(policy)
    always = [name for name in flat.blanks if name.startswith("observation")]
    model = translate(flat, flat.blanks, always)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    start = functools.partial(runtime.InferenceSession, providers=["CPUExecutionProvider"])
    _check(session := start(data := model.SerializeToString(), options), flat)
    if _NOISE in flat.blanks:
        draw_inside(model, _NOISE, always[0])
        session = start(data := model.SerializeToString(), options)
    sides = {"input": session.get_inputs(), "output": session.get_outputs()}
    lines = [f"  {side} {x.name}: {x.type} {x.shape}" for side in sides for x in sides[side]]
    return data, "\n".join(lines)


class _FlatPolicy:
    """The policy in one environment, as a function from named arrays to named arrays."""

    def __init__(self, policy: Policy) -> None:
        environment = policy.environment
        self._policy, self._team = policy, environment.team.with_float_features()
        agents, self._hidden = self._team.agent_spaces, HiddenParts(self._team, [policy.system])
        blanks = self._hidden.removed({a: blank_of(x.observation) for a, x in agents.items()})
        self._structure = {"observation": environment.join(blanks)}
        masked = agents_with_masks(policy.game)
        groups = {agent: self._team.slots[agent][0] for agent in agents}
        if any(
            str(a) in masked and not self._team.observations[g].has_mask for a, g in groups.items()
        ):
            widths = {a: sum(self._team.actions[g].discrete_sizes) for a, g in groups.items()}
            self._structure[MASK_KEY] = environment.join(
                {a: np.ones(n, bool) for a, n in widths.items()}
            )
        if len(agents) > 1:
            self._structure["present"] = environment.join(dict.fromkeys(agents, np.ones((), bool)))
        self._carry = jax.tree.leaves(blank_carry(policy.system, 1))
        if _has_memory(policy):  # Its first entry says whether the episode has begun.
            memory, self._unravel = ravel_pytree((np.float32(0), self._carry))
            self._structure[_MEMORY] = np.zeros(len(memory), np.float32)
        if samples(policy):
            self._structure[_NOISE] = blank_noise(policy)
        self.blanks = _named(self._structure)

    def __call__(self, inputs: dict[str, Array]) -> dict[str, Array]:
        environment, team = self._policy.environment, self._team
        given = tree.unflatten_as(self._structure, [inputs[name] for name in self.blanks])
        raw, masks, present = (
            environment.split(given[name]) if name in given else dict[Any, Any]()
            for name in ("observation", MASK_KEY, "present")
        )
        raw, observed = self._hidden.filled(raw), {}
        for agent, (group, _) in team.slots.items():
            anything = jnp.ones((1, sum(team.actions[group].discrete_sizes)), bool)
            info = {MASK_KEY: masks.get(agent) if anything.size else None}
            features, legal = team.encode(agent, raw[agent], info, 1, jnp)
            is_present = jnp.asarray(present.get(agent, True))[None]
            observed[agent] = Observation(
                features, anything if legal is None else legal, is_present
            )
        noise = given.get(_NOISE)
        if _MEMORY not in given:
            actions, _ = act_once(self._policy, observed, self._carry, jnp.array(False), noise)
            return _named({"action": actions})
        started, carry = self._unravel(given[_MEMORY])
        actions, carry = act_once(self._policy, observed, carry, started > 0, noise)
        return _named({"action": actions, _NEXT_MEMORY: ravel_pytree((np.float32(1), carry))[0]})

    def random_inputs(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        """For one environment."""
        shown = self._hidden.removed(random_observations(self._team.agent_spaces, random))
        drawn = _named({"observation": self._policy.environment.join(shown)})
        if _NOISE in self.blanks:
            drawn[_NOISE] = random.random(self.blanks[_NOISE].shape)
        flags = {n: random.random(x.shape) < 0.8 for n, x in self.blanks.items() if n not in drawn}
        return {name: x.astype(self.blanks[name].dtype) for name, x in (drawn | flags).items()}


def _has_memory(policy: Policy) -> bool:
    """Some systems have a carry only for their exploration, and pass it on when they are greedy."""
    system, changed = policy.system, list[bool]()

    def trace() -> None:
        carry = jax.tree.map(lambda x: x[None], system.initial_carry())
        observation = policy.environment.team.with_float_features().blank(1, False).observation
        context = unpack_context(pack_context({}), True)
        key, observation = jnp.zeros(2, jnp.uint32), jax.tree.map(jnp.asarray, observation)
        later = system.act(policy.params, carry, observation, key, context)[1]
        pairs = zip(jax.tree.leaves(carry), jax.tree.leaves(later), strict=True)
        changed.extend(before.size > 0 and before is not after for before, after in pairs)

    jax.eval_shape(trace)
    return any(changed)


def _named(nest: Nest) -> dict[str, Any]:
    """Flattens to names such as `observation/agent_0/grid`, with floats of 32 bits."""
    arrays = {"/".join(map(str, path)): x for path, x in tree.flatten_with_path(nest)}
    arrays = {name: x if isinstance(x, jax.Array) else np.asarray(x) for name, x in arrays.items()}
    return {n: x.astype(np.float32) if x.dtype.kind == "f" else x for n, x in arrays.items()}


def _check(session: Any, flat: _FlatPolicy) -> None:
    """Compares the two over some steps of random observations, in one environment and in many."""
    random, expect = np.random.default_rng(0), jax.jit(jax.vmap(flat))
    names, differing = [each.name for each in session.get_outputs()], []
    wanted = [each.name for each in session.get_inputs()]
    blank = flat.blanks.get(_MEMORY)
    memory = {} if blank is None else {_MEMORY: np.tile(blank, (CHECKED_ENVS, 1))}
    for _ in range(CHECKED_STEPS):
        rows = [flat.random_inputs(random) for _ in range(CHECKED_ENVS)]
        inputs = {name: np.stack([row[name] for row in rows]) for name in flat.blanks} | memory
        with jax.default_matmul_precision("highest"):  # As the file computes, also beside a GPU.
            expected = jax.device_get(expect(inputs))
        for count in (1, CHECKED_ENVS):
            outputs = session.run(names, {name: inputs[name][:count] for name in wanted})
            for name, output in zip(names, outputs, strict=True):
                rows_that_differ = rows_differ(output, expected[name][:count], expected[name])
                differing += [(name, differs) for differs in rows_that_differ]
        memory = {_MEMORY: expected[_NEXT_MEMORY]} if memory else {}
    for name in names:
        share = np.mean([differs for each, differs in differing if each == name])
        if share > MAX_DIFFERING:
            raise FatalError(
                f"The ONNX file was not written: its '{name}' differs from the policy's on "
                f"{share:.0%} of random observations. --out=policy.jax exports any policy."
            )
