"""The built-in GPU states. Importing them loads no GPU library."""

from gpu_suite.device.states.base import State
from gpu_suite.device.states.dirty_memory import DirtyMemory
from gpu_suite.device.states.environment import Blocking, ColdStart, DebugBuild
from gpu_suite.device.states.few_sms import FewSms
from gpu_suite.device.states.gc_storm import GcStorm
from gpu_suite.device.states.guard_bands import GuardBands
from gpu_suite.device.states.low_memory import LowMemory
from gpu_suite.device.states.neighbour import BusyNeighbour
from gpu_suite.device.states.other_device import OtherDevice
from gpu_suite.device.states.side_stream import SideStream
from gpu_suite.device.states.slow_streams import SlowStreams

BUILT_IN: dict[str, type[State]] = {
    state.name: state
    for state in (
        DirtyMemory,
        GuardBands,
        LowMemory,
        SideStream,
        SlowStreams,
        Blocking,
        DebugBuild,
        ColdStart,
        FewSms,
        BusyNeighbour,
        OtherDevice,
        GcStorm,
    )
}
