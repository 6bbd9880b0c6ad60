"""Put parts together as a suite, with the options to run it."""

import random
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hypothesis import given, settings
from hypothesis import strategies as st

from support.differential.parts import HEAD, one, parts, weighted

_FILES = ("test_a.py", "test_b.py", "sub/test_c.py", "sub/deep/test_d.py")
_FRAME = {
    "pytest.ini": "[pytest]\npythonpath = tools\nmarkers = slow\n",
    "tools/recorder.py": Path(__file__).with_name("recorder.py").read_text(),
    "conftest.py": f"pytest_plugins = ['recorder']\n{HEAD}",
    "sub/__init__.py": "",
    "sub/deep/__init__.py": "",
}
# Each failure costs several interpreters where it is isolated and replayed.
_MODES = {"sequence": 10, "isolated": 3, "triage": 3, "both": 4}
_RED_PARTS = {"sequence": (0, 1, 1, 2, 2, 3), "isolated": (0, 1, 1, 2)}
_SELECTIONS = (
    ("-k", "not first"),
    ("-k", "test_a or 1"),
    ("-m", "not slow"),
    ("-m", "slow"),
    ("--deselect", "test_a.py::test_0"),
    ("--deselect", "sub"),
    ("--ignore", "test_b.py"),
)
_SETTINGS = (
    ("-W", "error"),
    ("--import-mode=importlib",),
    ("--import-mode=append",),
    ("-p", "no:cacheprovider"),
    ("--continue-on-collection-errors",),
    ("--continue-on-collection-errors",),
    ("--runxfail",),
    ("-s",),
    ("-v", "-rA"),
    ("--tb=native",),
    ("--assert=plain",),
)


@dataclass(frozen=True)
class Case:
    """`known` is a mask of bits over the collected tests. `settings` also apply to a test alone."""

    files: dict[str, str]
    mode: str = "sequence"
    parts: tuple[str, ...] = ()
    selection: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    maxfail: int = 0
    dist: str | None = None
    known: int = 0
    fixed_hash_seed: bool = True
    jobs: int = 1

    @property
    def options(self):
        stop = {0: (), 1: ("-x",)}.get(self.maxfail, (f"--maxfail={self.maxfail}",))
        parallel = ("-p", "xdist.plugin", "-n2", f"--dist={self.dist}") if self.dist else ()
        return (*self.selection, *self.settings, *stop, *parallel)

    def write(self, folder):
        for name, text in (_FRAME | self.files).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")


def _lay_out(draw, chosen):
    files = {}

    def add(path, text, number):
        start = files.get(path) or _FRAME.get(path, HEAD)
        files[path] = f"{start}\n{text.replace('_N', f'_{number}')}\n"

    paths = [draw(one(*_FILES)) for _ in range(2)]
    for number, part in enumerate(chosen):
        places = sorted(draw(one(*paths)) for _ in part.pieces)  # as pytest collects them
        for path, piece in zip(places, part.pieces, strict=True):
            add(path, piece, number)
        if part.conftest:
            folder = draw(one(*PurePosixPath(places[0]).parents))
            add(str(folder / "conftest.py"), part.conftest, number)
    return files


def _sometimes(draw, one_in, strategy, otherwise):
    return draw(strategy) if draw(st.integers(1, one_in)) == one_in else otherwise


@st.composite
def cases(draw):
    mode = draw(weighted(_MODES))
    red = draw(one(*_RED_PARTS.get(mode, (0, 1, 1))))
    green = draw(st.integers(1, 3 if mode == "sequence" else 2))
    chosen = [draw(parts(n < red, mode in ("triage", "both"))) for n in range(red + green)]
    chosen = draw(st.permutations(chosen))
    dists = sorted(set.intersection(*(part.dists for part in chosen)))
    dist = _sometimes(draw, 7, one(*dists), None) if dists else None
    return Case(
        files=_lay_out(draw, chosen),
        mode=mode,
        parts=tuple(part.name for part in chosen),
        selection=_sometimes(draw, 5, one(*_SELECTIONS), ()),
        settings=sum((_sometimes(draw, 3, one(*_SETTINGS), ()) for _ in range(2)), ()),
        maxfail=0 if dist else _sometimes(draw, 5, one(1, 1, 2), 0),
        dist=dist,
        known=_sometimes(draw, 5, st.integers(1, 255), 0),
        fixed_hash_seed=draw(one(True, False, False)),
        jobs=draw(one(1, 2)),
    )


def numbered(seed, number):
    """Drawn from bytes, since Hypothesis's own generator also draws on the modules in memory."""
    drawn = []

    @settings(database=None, deadline=None)
    @given(cases())
    def keep(case):
        drawn.append(case)

    keep.hypothesis.fuzz_one_input(random.Random(f"{seed}:{number}").randbytes(4096))
    return drawn[0]
