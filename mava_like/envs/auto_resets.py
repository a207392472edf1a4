"""Lets the own `step` of an environment in JAX show an episode's last observation.

Many reset inside `step`, and return the next episode's first observation in place of the last one.
They all do so by calling a reset method and choosing between its answer and the step's. In a copy
whose reset methods repeat the step's answer, that choice changes nothing, and every wrapper and
subclass still does its part.
"""

from collections.abc import Callable
from typing import Any

from mava_like.envs import wrappers

_STEPS, _RESETS = ("step", "step_env"), ("reset", "reset_env", "init")
# The `step` of these modules is exactly `step_env`, and then a reset if the episode has ended.
_PLAIN_STEPS = "gymnax.environments.environment", "jaxmarl.environments.multi_agent_env"


def has_plain_step(env: Any) -> bool:
    step = getattr(env, "__dict__", {}).get("step") or getattr(type(env), "step", None)
    step = getattr(step, "noted", step)  # In a copy without resets, `step` is wrapped.
    return getattr(step, "__module__", None) in _PLAIN_STEPS


class WithoutResets:
    """A copy of an environment, for one traced step.

    Args:
        reset_part: The part of a step's answer that has the form of a reset's, or None for all of it.

    Attributes:
        skipped: The layers whose reset was called after their step, and so was skipped.
    """

    def __init__(self, env: Any, reset_part: slice | None) -> None:
        self._reset_part, self._is_plain = reset_part, has_plain_step(env)
        self.skipped = list[Any]()
        self.env = wrappers.rebuilt(env, self._change)

    @property
    def may_differ(self) -> bool:
        """Whether a skipped reset could have mattered to more than the last observation."""
        return any(layer is not self.env or not self._is_plain for layer in self.skipped)

    def _change(self, layer: Any) -> Any:
        if _only_resets(layer):
            return next(inner for inner in wrappers.layers(layer) if inner is not layer)
        answers: list[Any] = []  # That of the layer's last step, once the step has returned.

        def noting(step: Callable[..., Any]) -> Callable[..., Any]:
            def noted_step(*args: Any, **kwargs: Any) -> Any:
                answers.clear()
                answers[:] = [step(*args, **kwargs)]
                return answers[0]

            vars(noted_step)["noted"] = step
            return noted_step

        def skipping(reset: Callable[..., Any]) -> Callable[..., Any]:
            def skipped_reset(*args: Any, **kwargs: Any) -> Any:
                if not answers:
                    return reset(*args, **kwargs)
                self.skipped.append(layer)
                return answers[0][self._reset_part] if self._reset_part else answers[0]

            return skipped_reset

        for names, replace in (_STEPS, noting), (_RESETS, skipping):
            for name in names:
                if wrappers.defines(layer, name) and callable(method := getattr(layer, name)):
                    vars(layer)[name] = replace(method)
        return layer


def _only_resets(layer: Any) -> bool:
    """Such wrappers are left out: Brax's kind calls no reset, and Jumanji's would cost a second step."""
    kind = type(layer)
    is_known = wrappers.offers(layer, "action_size") or kind.__module__ == "jumanji.wrappers"
    return is_known and "autoreset" in kind.__name__.lower() and len([*wrappers.layers(layer)]) > 1
