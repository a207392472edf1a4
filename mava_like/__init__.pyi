from .batch import Action as Action
from .cli.main import run_script as run_script
from .errors import CallError as CallError
from .errors import NodeError as NodeError
from .errors import UsageError as UsageError
from .experiment.config import Experiment as Experiment
from .experiment.wiring import build_program as build_program
from .experiment.wiring import train as train
from .graph.handle import with_deadline as with_deadline
from .graph.program import DONE as DONE
from .graph.program import Program as Program
from .graph.runtime import sleep as sleep
from .graph.runtime import stop_program as stop_program
from .graph.status import LaunchResult as LaunchResult
from .launchers import launch as launch
from .launchers.launchpad import to_launchpad as to_launchpad
from .learning.encoders import encode as encode
from .learning.encoders import encode_state as encode_state
from .nodes.counter import Counter as Counter
from .nodes.variables import VariableClient as VariableClient
from .nodes.variables import VariableSource as VariableSource
from .policies.saved import Policy as Policy
from .policies.saved import load_policy as load_policy
from .settings import setting as setting
from .system import DataSpec as DataSpec
from .system import System as System

__version__: str
