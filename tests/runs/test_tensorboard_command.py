import subprocess
import sys

from support import needs


def test_the_tensorboard_that_comes_with_the_launchpad_stack_starts():
    needs("tensorboard")
    subprocess.run([sys.executable, "-c", "import tensorboard.main"], check=True)
