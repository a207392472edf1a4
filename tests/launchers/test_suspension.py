"""All of a run's processes are suspended, as by a scheduler or a paused container, and go on."""

import json
import time

import psutil

SCRIPT = """
import json, pathlib, sys, time, mava_like

class Service(mava_like.VariableSource):
    def __init__(self):
        super().__init__()
        self.set('policy', 0)
        self.calls = 0
    def count(self):
        self.calls += 1
        pathlib.Path('called').touch()
        while not pathlib.Path('woken').exists(): time.sleep(0.01)
        time.sleep(0.7)  # Long enough for the supervisor to look at this node.
        return self.calls

class Caller:
    def __init__(self, service): self.service = service
    def step(self):
        weights = mava_like.VariableClient(self.service, give_up_seconds=4)
        weights.update(wait=True)
        self.counts = [mava_like.with_deadline(self.service, 4).count(), self.service.count()]
        weights.update(wait=True)
        return mava_like.DONE
    def close(self): return self.counts

program = mava_like.Program(stall_seconds=4, max_restarts=0)
program.add('caller', Caller, program.add('service', Service))
print(json.dumps(mava_like.launch(program, sys.argv[1]).results['caller']))
"""


def test_a_call_outlasts_a_suspension_and_runs_once(process_launcher, start, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = start(process_launcher, script=tmp_path / "script.py")
    command.wait_for((tmp_path / "called").exists)
    launcher = psutil.Process(command.process.pid)
    processes = [launcher, *launcher.children(recursive=True)]
    for process in processes:
        process.suspend()
    time.sleep(6)
    (tmp_path / "woken").touch()
    for process in processes:
        process.resume()
    command.finish()
    assert (json.loads(command.out), command.err) == ([1, 2], "")
