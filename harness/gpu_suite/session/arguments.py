"""Picks from a pytest command line the options that bear on whether a test fails."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

from gpu_suite.runner import compat
from gpu_suite.runner.matching import relative

# Options, by `dest`, that choose tests, stop early or spread the run. They would spoil a replay.
_STEERING = frozenset(
    "keyword deselect ignore ignore_glob pyargs lf failedfirst newfirst last_failed_no_failures "
    "stepwise stepwise_skip stepwise_reset maxfail numprocesses maxprocesses dist distload tx px "
    "maxworkerrestart rsyncdir rsyncignore file_or_dir gpu_suite".split()
)
# Options that only shape what is printed or written.
_COSMETIC = frozenset(
    "verbose reportchars tbstyle color code_highlight durations durations_min no_header no_summary "
    "showlocals fulltrace showcapture disable_warnings xmlpath junitprefix htmlpath "
    "self_contained_html basetemp cacheclear log_file report_log json_report json_report_file "
    "no_cov benchmark_json benchmark_save benchmark_autosave randomly_seed".split()
)
_COSMETIC_FAMILIES = ("gpu_", "cov_")
_ROOT_FILES = (
    "pytest.toml .pytest.toml pytest.ini .pytest.ini pyproject.toml tox.ini setup.cfg setup.py"
).split()


class Argument(NamedTuple):
    dest: str
    words: tuple[str, ...]


def _expanded(words: Sequence[str], directory: str) -> Iterator[str]:
    for word in words:
        try:
            if not word.startswith("@"):
                raise OSError
            with open(
                os.path.join(directory, word[1:]), encoding="utf-8", errors="replace"
            ) as file:
                yield from _expanded(file.read().splitlines(), directory)
        except OSError:
            yield word


def parse(config: pytest.Config, given: Sequence[str]) -> list[Argument]:
    actions = compat.option_actions(config)
    words = list(_expanded(given, str(config.invocation_params.dir)))[::-1]
    arguments: list[Argument] = []
    while words:
        word = words.pop()
        if word == "--":
            return arguments + [Argument("file_or_dir", (rest,)) for rest in words[::-1]]
        long = word.startswith("--") or word in actions
        name = word.partition("=")[0] if long else word[:2]
        if (action := actions.get(name)) is None:
            arguments.append(Argument("" if word.startswith("-") else "file_or_dir", (word,)))
            continue
        taken = [word]
        if action.nargs == 0 and word != name and not long:  # switches run together: -xvs
            taken = [name]
            words.append("-" + word[2:])
        elif action.nargs != 0 and word == name:
            most = len(words) if action.nargs in ("*", "+") else 1
            most = action.nargs if isinstance(action.nargs, int) else most
            while words and len(taken) <= most and not _is_option(words[-1]):
                taken.append(words.pop())
        arguments.append(Argument(action.dest, tuple(taken)))
    return arguments


def _is_option(word: str) -> bool:
    return word.startswith("-") and " " not in word and not word[1:2].isdigit()


def _kept(arguments: Sequence[Argument]) -> list[str]:
    return [
        word
        for dest, words in arguments
        if dest not in _STEERING | _COSMETIC and not dest.startswith(_COSMETIC_FAMILIES)
        for word in words
    ]


def that_matter(config: pytest.Config) -> list[str]:
    """Options for a command that runs just the ids after them, in that order, as this run did."""
    options = _kept(parse(config, [os.fspath(word) for word in config.invocation_params.args]))
    configured = parse(config, config.getini("addopts"))
    if any(dest in _STEERING - {"ignore", "ignore_glob"} for dest, _ in configured):
        options += ["-o", "addopts=" + shlex.join(_kept(configured))]
    if config.getini("gpu_suite"):
        options += ["-o", "gpu_suite=false"]
    inherited = {dest for dest, _ in parse(config, shlex.split(os.getenv("PYTEST_ADDOPTS", "")))}
    options += ["-n0"] * ("numprocesses" in inherited) + ["--maxfail=0"] * ("maxfail" in inherited)
    if isinstance(seed := config.getoption("randomly_seed", None), int):
        options += [f"--randomly-seed={seed}", "--randomly-dont-reorganize"]
    return options


def same_root(config: pytest.Config, paths: Sequence[str]) -> list[str]:
    """Given only these files, pytest may settle on a nearer ini file. These options prevent it."""
    start, root = config.invocation_params.dir, config.rootpath
    folders = {Path(os.path.normpath(start / path)).parent for path in paths}
    folders.update(parent for folder in list(folders) for parent in folder.parents)
    inner = (folder for folder in folders if root in folder.parents)
    if config.getoption("inifilename") or not any(
        (folder / name).is_file() for folder in inner for name in _ROOT_FILES
    ):
        return []
    words = [] if config.getoption("rootdir") else [f"--rootdir={relative(root, str(start))}"]
    if config.inipath is None:
        return [*words, f"--confcutdir={relative(root, str(start))}"]
    return [*words, "-c", relative(config.inipath, str(start))]


def of_the_sequence(config: pytest.Config) -> list[str]:
    """The run's own arguments, less those for its outputs and its later phases."""
    given = parse(config, [os.fspath(word) for word in config.invocation_params.args])
    return [
        word
        for dest, words in given
        if dest in ("gpu_order", "gpu_shard", "gpu_shard_by", "randomly_seed")
        or not (dest in _COSMETIC or dest.startswith(_COSMETIC_FAMILIES))
        for word in words
    ]


def selection(config: pytest.Config) -> str:
    """Paths and filters, as text that is equal for runs that mean the same tests."""
    words = list(config.args) if config.args_source.name == "ARGS" else []
    for flag, dest in (("-k", "keyword"), ("-m", "markexpr"), ("--deselect", "deselect")):
        value = config.getoption(dest, None)
        for part in [value] if isinstance(value, str) else value or ():
            words += [flag, part] if part else []
    for path in (*(config.getoption("ignore") or ()), *(config.getoption("ignore_glob") or ())):
        words += ["--ignore", str(path)]
    words += [f"--{dest}" for dest in ("lf", "stepwise") if config.getoption(dest, False)]
    if (order := config.getoption("gpu_order") or "").startswith("@"):
        words += ["--gpu-order", order]
    start = relative(config.invocation_params.dir, str(config.rootpath))
    return shlex.join(words if start == "." else [f"{start}:", *words])
