"""The training graph with a node of its own, which logs the size of the weights as they change."""

import numpy as np
import tree
from absl import flags

import mava_like

PROBE_SECONDS = flags.DEFINE_float("probe_seconds", 1.0, "Seconds between the probe's records.")


class WeightProbe:
    def __init__(self, variable_source, counter, metrics, seconds):
        self._policy = mava_like.VariableClient(variable_source, update_period=0)
        self._counter = counter
        self._metrics = metrics
        self._seconds = seconds

    def step(self):
        self._policy.update()
        norm = np.sqrt(sum(np.sum(leaf**2) for leaf in tree.flatten(self._policy.value["actor"])))
        counts = self._counter.get_counts()
        self._metrics.write("probe", counts, self._policy.version, {"weight_norm": norm})
        mava_like.sleep(self._seconds)


def main(experiment):
    program = mava_like.build_program(experiment)
    handles = [program.handle(name) for name in ("variable_source", "counter", "metrics")]
    program.add("probe", WeightProbe, *handles, PROBE_SECONDS.value)
    return mava_like.launch(program)


if __name__ == "__main__":
    mava_like.run_script(main, system="ppo", env="CartPole-v1", max_steps=100_000)
