"""Find the kernel that a report names, and whether it is surely the guilty one."""

import re
from typing import NamedTuple

from gpu_suite.launch.logs.place import REACH, Place
from gpu_suite.launch.names import bare_name, demangle
from gpu_suite.model.records import Error


class Named(NamedTuple):
    kernel: str | None = None
    witness: bool = False
    source: str | None = None

    def fill(self, error: Error) -> None:
        error["kernel"], error["witness"] = self.kernel, self.witness
        if self.source:
            error["source"] = self.source


_SOURCE = r"(?P<source>[^\s:]+\.\w{1,4}:\d+)"

# The status of the launch itself: a refusal is this kernel's, but a fatal error may be older.
_LAUNCHES = re.compile(
    r"(?:Gpu|Cuda)LaunchKernel\(\s*\(?&?(?:\w+::)*(\w+)"
    r"|[Ff]ailed to (?:launch|add) (?:CUDA )?kernel:? ['\"`]?(?!with\b|node\b)([\w.$]+)"
)
# The last error of the process, asked for after a launch: any earlier launch may have left it.
_CHECKS = re.compile(
    r"\bName: ?(\S.*?) ErrStr:|\b(\w+) ErrStr:"
    r"|\b(\w+)(?:<[^<>]*>)? ?<<<"
    r"|\b([a-z]+[A-Z_]\w+) (?:kernel )?launch failed"
    r"|\b[Kk]ernel:? ['\"`]([\w:]+)"
    r"|\b(?:[Kk]ernel|launch(?:ing)?(?: of)?):? ((?:[a-zA-Z]+_|_Z|[a-z]+[A-Z])\w+)\b(?![/.]\w)"
)
_CUDA_CALL = re.compile(r"cu(?:da)?[A-Z]|CUDA_")
_ASSERTION = re.compile(
    rf"(?:{_SOURCE}: )?(?P<function>(?:(?!\.\w{{1,4}}:\d+: ).)*): block: \[[\d,]+$"
)
_SITE = re.compile(r"(?:=\s+|access )at (?P<site>.+?)(?=\s*={9}|\s+\[\d+ hazard| \d{4}-\d\d-|\n|$)")
_END_OF_RECORD = re.compile(r"={9} (?:Invalid|Program hit|ERROR|Uninit|Error:)")
_FRAME = re.compile(r"Device Frame: ?(?P<site>.+?)(?=\s*={9}| \d{4}-\d\d-|\n|$)")


def named_in_report(place: Place, sticky: bool) -> Named:
    text = place.lead + place.after
    if place.head.lstrip().startswith("Status: "):  # TensorFlow breaks its report in two
        text = place.above + text
    if launch := _LAUNCHES.search(place.head[-1000:] if len(place.lead) > 300 else text):
        return Named(_plain(launch[1] or launch[2]), witness=sticky)
    for check in _CHECKS.finditer(text):
        name = next(filter(None, check.groups()))
        if not _CUDA_CALL.match(name):
            return Named(_plain(name), witness=True)
    return Named()


def named_in_assertion(place: Place) -> Named:
    """Read ``FILE:LINE: FUNCTION: block: [0,0,0], thread: [0,0,0] Assertion ...``."""
    start = max((m.start() for m in re.finditer(r"(?<!\S)\S+:\d+: ", place.head)), default=0)
    match = _ASSERTION.match(place.head, start)
    if match is None or (not match["source"] and len(place.head) > REACH // 2):
        return Named()  # the name begins out of sight
    name = _plain(match["function"])
    # A lambda's or an unknown function's name says nothing; its source line does.
    return Named(None if name in ("operator", "unknown", "") else name, source=match["source"])


def sanitizer_record(place: Place) -> str:
    """The finding that begins here, up to the next one or its host frames."""
    text = "\n".join(place.lines_until(b"Saved host"))
    site = _SITE.search(text)  # another process's finding may come between the two
    end = _END_OF_RECORD.search(text, site.end() if site else 0)
    return text[: end.start()] if end else text


def named_in_sanitizer(record: str) -> Named:
    site = _SITE.search(record)
    if site is None:
        return Named()
    function, source = _split_site(site["site"])
    if frames := _FRAME.findall(record):  # it faulted in a device function: the kernel is last
        function = _split_site(frames[-1])[0]
    return Named(_plain(function) or None, source=source)


def _split_site(site: str) -> tuple[str, str | None]:
    """New tools write "FUNCTION+0x10 in FILE:LINE", old ones "0x10 in FILE:LINE:FUNCTION"."""
    site = re.sub(r"^0x[0-9a-f]+ in ", "", site)
    if old := re.match(rf"{_SOURCE}:(?P<function>.*)", site):
        return old["function"], old["source"]
    new = re.search(rf" in {_SOURCE}", site)
    return re.split(r"\+0x| in | \[0x", site)[0], new and new["source"]


def _plain(name: str) -> str:
    name = name.strip().rstrip(".")
    if re.fullmatch(r"[\w.$]+", name) and not name.startswith("_Z"):
        return name  # XLA's have dots
    return bare_name(demangle([name])[name])[:200]
