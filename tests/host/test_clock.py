import signal
import subprocess
import sys
import time

import pytest

SCRIPT = """
import sys, time
from mava_like.host.clock import awake_seconds
began = awake_seconds()
print(flush=True)
sys.stdin.readline()
print(awake_seconds() - began)
began, cpu = awake_seconds(), time.process_time()
sum(range(6 * 10**7))  # Holds the interpreter lock.
print((awake_seconds() - began) / (time.process_time() - cpu))
"""


@pytest.mark.slow
def test_a_suspension_is_left_out_and_native_work_is_not():
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], **streams) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        time.sleep(3)
        process.send_signal(signal.SIGCONT)
        suspended, share_of_work = map(float, process.communicate("\n")[0].split())
    assert suspended < 2 and share_of_work > 0.95
