"""The built-in GPU states. Importing them loads no GPU library."""

from gpu_suite.device.states.base import State
from gpu_suite.device.states.environment import Blocking

BUILT_IN: dict[str, type[State]] = {state.name: state for state in (Blocking,)}
