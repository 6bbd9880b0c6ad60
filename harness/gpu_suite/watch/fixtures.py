"""The values of fixtures that outlive a test."""

from gpu_suite.model.records import Change
from gpu_suite.watch.fingerprints import Fingerprint
from gpu_suite.watch.snapshots import Camera
from gpu_suite.watch.wording import compare


class Fixture:
    """Holds the value, as pytest does, so it must be dropped when the fixture is torn down."""

    def __init__(self, name: str, value: object, camera: Camera, deep: bool) -> None:
        self._name = name
        self._values = [value]
        self._camera = camera
        self._node = camera.take(value)
        self._fingerprint = None if deep else Fingerprint(self._values, camera.kinds)

    @property
    def cost(self) -> int:
        return self._fingerprint.cost if self._fingerprint else 0

    def changes(self) -> list[Change]:
        if self._fingerprint and self._fingerprint.matches(self._values):
            return []
        old, self._node = self._node, self._camera.take(self._values[0])
        if self._fingerprint:
            self._fingerprint = Fingerprint(self._values, self._camera.kinds)
        return [] if old == self._node else [compare(f"fixture:{self._name}", old, self._node)]
