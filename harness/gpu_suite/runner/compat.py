"""Every private name of pytest, of xdist and of other plugins that the harness relies on.

No other module may use one. It is loaded on every run, so it imports nothing until asked.
"""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import MethodType, ModuleType
from typing import Any

import pytest


def spare_asserts(manager: pytest.PytestPluginManager, packages: Collection[str]) -> None:
    """Do not rewrite the asserts in these packages' modules."""
    marked = vars(manager.rewrite_hook).get("_must_rewrite", set())
    marked.difference_update([name for name in marked if name.partition(".")[0] in packages])


def load_default_plugins() -> None:
    """As `pytest.main` will. A worker has time for it before its arguments come."""
    from _pytest.config import default_plugins

    for name in default_plugins:
        __import__(f"_pytest.{name}")


@contextmanager
def unwatched_imports(config: pytest.Config) -> Iterator[None]:
    """For libraries of ours: pytest would ask of each of their modules whether it is a test's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(config.pluginmanager.rewrite_hook, "_writing_pyc", True, raising=False)
        yield


def compile_as_if_cached(patch: pytest.MonkeyPatch) -> None:
    """A set of constants has one order when it is compiled, and another when it is read back
    from a `.pyc`. Every process of a run must see the same, whichever came to the file first."""
    import marshal
    from importlib.machinery import SourceFileLoader

    from _pytest.assertion import rewrite

    rewritten, compiled = rewrite._rewrite_test, SourceFileLoader.source_to_code

    def rewrite_test(*args: Any) -> Any:
        __tracebackhide__ = True
        status, code = rewritten(*args)
        return status, marshal.loads(marshal.dumps(code))

    def source_to_code(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return marshal.loads(marshal.dumps(compiled(*args, **kwargs)))

    if not sys.dont_write_bytecode:
        patch.setattr(rewrite, "_rewrite_test", rewrite_test)
        patch.setattr(SourceFileLoader, "source_to_code", source_to_code)


def import_as(config: pytest.Config, path: str, source: bytes) -> None:
    """Have this process take `source` for the file at `path`. Nothing is written."""
    import ast
    import linecache
    from importlib.machinery import SourceFileLoader
    from importlib.util import decode_source

    from _pytest.assertion import rewrite

    cached, loaded = rewrite._read_pyc, SourceFileLoader.get_code

    def read_pyc(file: Path, *args: Any) -> Any:
        if str(file) != path:
            return cached(file, *args)
        rewrite.rewrite_asserts(tree := ast.parse(source, path), source, path, config)
        return compile(tree, path, "exec", dont_inherit=True)

    def get_code(loader: SourceFileLoader, name: str) -> Any:
        own = loader.path == path
        return compile(source, path, "exec", dont_inherit=True) if own else loaded(loader, name)

    patch = pytest.MonkeyPatch()
    patch.setattr(rewrite, "_read_pyc", read_pyc)
    patch.setattr(SourceFileLoader, "get_code", get_code)
    linecache.cache[path] = len(source), None, decode_source(source).splitlines(True), path


def is_the_command() -> bool:
    """Whether pytest is this process's whole job, and no program has called `pytest.main`."""
    callers = {
        frame.f_code.co_name
        for frame, _ in walk_stack(sys._getframe())
        if frame.f_globals.get("__name__") in ("_pytest.config", "_pytest.main")
    }
    return "wrap_session" not in callers and bool(callers & {"console_main", "_console_main"})


def option_actions(config: pytest.Config) -> dict[str, argparse.Action]:
    parser: Any = config._parser
    argparser = getattr(parser, "optparser", None) or parser._getparser()
    return dict(argparser._option_string_actions)


def unconfigure(config: pytest.Config) -> None:
    """Take back the import hook, and the ini file's `pythonpath`."""
    config._ensure_unconfigure()


def parse_again(config: pytest.Config, args: Sequence[str]) -> None:
    config.known_args_namespace = config._parser.parse_known_args(args)


def native_ini(config: pytest.Config, name: str) -> object:
    """A TOML number or list, where pytest expects a string."""
    return config._inicfg[name].value  # type: ignore[attr-defined,unused-ignore]


def basetemp(config: pytest.Config) -> str | None:
    factory: Any = getattr(config, "_tmp_path_factory", None)
    return factory and str(factory.getbasetemp())


def move_basetemp(config: pytest.Config, path: str) -> None:
    """It becomes a `Path` on first use: that costs a fork thirty pages, and most never ask."""
    factory: Any = getattr(config, "_tmp_path_factory", None)
    if factory is not None:
        factory._given_basetemp, factory._basetemp = path, None
        factory.getbasetemp = partial(_getbasetemp, factory)


def _getbasetemp(factory: Any) -> object:
    factory._given_basetemp = factory._given_basetemp and Path(factory._given_basetemp)
    return type(factory).getbasetemp(factory)


def conftests(config: pytest.Config) -> list[Path]:
    return [Path(str(module.__file__)) for module in config.pluginmanager._conftest_plugins]


def imported_by(collector: pytest.File) -> ModuleType | None:
    module = vars(collector).get("_obj")
    return module if isinstance(module, ModuleType) else None


def function_of(item: pytest.Item) -> object:
    """Without making an instance of its class."""
    found = getattr(item, "_obj", None)  # `vars` would make a dict for each item
    if found is None and isinstance(item, pytest.Function):
        found = getattr(getattr(item.parent, "obj", None), item.originalname, None)
    return getattr(found, "__func__", found)


@contextmanager
def repeatable(item: Any) -> Iterator[None]:
    """Around a run of an item that is to run again, as if for the first time."""
    doctest, function = getattr(item, "dtest", None), function_of(item)
    names = doctest and dict(doctest.globs)  # its runner empties them
    if settings := getattr(function, "__dict__", {}).get("_hypothesis_internal_use_settings"):
        # Hypothesis objects to a second instance of the test's class.
        checks = {*settings.suppress_health_check, "differing_executors"}
        relaxed = type(settings)(settings, suppress_health_check=checks)
        vars(function)["_hypothesis_internal_use_settings"] = relaxed
    yield
    item._report_sections.clear()
    if doctest:
        doctest.globs.update(names)
    if (instance := vars(item).get("_instance")) is None:  # unittest's is dropped by pytest
        return
    if getattr(item.obj, "__self__", None) is instance:
        del item._instance
        item.obj = MethodType(item.obj.__func__, item.instance)
    else:  # a plugin's wrapper holds on to it
        getattr(instance, "__dict__", {}).clear()


def regroups(item: pytest.Item) -> bool:
    """Pytest sorts ids around the parameters of wide fixtures, whatever order they came in."""
    scopes = getattr(getattr(item, "callspec", None), "_arg2scope", {})
    return any(scope.value != "function" for scope in scopes.values())


def regrouped(items: Sequence[pytest.Item]) -> list[pytest.Item]:
    from _pytest.fixtures import reorder_items

    return reorder_items(items)


@contextmanager
def only_towards(files: Sequence[str]) -> Iterator[None]:
    """Hide the files' siblings: pytest makes a node for each, even when given one file."""
    wanted = set()
    for path in files:
        while path not in wanted:
            wanted.add(path)
            path = os.path.dirname(path)

    def narrowed(scandir: Any) -> Any:
        return lambda *args: [entry for entry in scandir(*args) if entry.path in wanted]

    with pytest.MonkeyPatch.context() as patch:
        for module in map(sys.modules.get, ("_pytest.main", "_pytest.python")):
            if module is not None and hasattr(module, "scandir"):
                patch.setattr(module, "scandir", narrowed(module.scandir))
        yield


def finalizers(session: pytest.Session) -> Iterator[tuple[object, list[Callable[[], object]]]]:
    """Each node that is set up, and the list that its teardown will work through."""
    for node, (waiting, _) in session._setupstate.stack.items():
        yield node, waiting


def tear_down(session: pytest.Session, following: pytest.Item | None = None) -> None:
    session._setupstate.teardown_exact(following)


def from_a_finalizer(error: BaseException) -> bool:
    """A wide fixture is torn down in the set-up of the test that needs its next parameter."""
    code = pytest.FixtureDef.finish.__code__
    return any(frame.f_code is code for frame, _ in walk_tb(error.__traceback__))


def has_late_warnings(config: pytest.Config) -> bool:
    """Whether a finaliser or a thread has raised since the last test. `-W error` fails on that."""
    keys = {"unraisableexception": "unraisable_exceptions", "threadexception": "thread_exceptions"}
    found = (getattr(sys.modules.get(f"_pytest.{name}"), key, None) for name, key in keys.items())
    return any(key is not None and config.stash.get(key, None) for key in found)


def may_raise_warnings(config: pytest.Config) -> bool:
    given = [*config.getini("filterwarnings"), *(config.option.pythonwarnings or ())]
    actions = [*given, *(each[0] for each in warnings.filters)]
    return any(action.lstrip().startswith("e") for action in actions)  # "error" may be shortened


def global_capture(config: pytest.Config) -> Any:
    """With `out` and `err`; None while nothing is captured."""
    return getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)


def writer_of(reporter: Any) -> Any:
    return reporter._tw


def stream_of(reporter: Any) -> Any:
    return reporter._tw._file


def redirect(reporter: Any, stream: object) -> Any:
    """Returns where the terminal reporter wrote until now."""
    before, reporter._tw._file = reporter._tw._file, stream
    return before


def hide_progress(reporter: Any) -> None:
    reporter._show_progress_info = reporter.showfspath = False


def junit_key() -> pytest.StashKey[Any]:
    from _pytest.junitxml import xml_key

    return xml_key


def junit_log(config: pytest.Config, path: str) -> Any:
    from _pytest.junitxml import LogXML

    return LogXML(path, None, family=config.getini("junit_family"))


def mend_subtest(report: pytest.TestReport, fields: dict[str, Any]) -> None:
    """Its values were already text, and restoring the report has quoted them a second time."""
    if subtest := fields.get("_subtest.context"):
        vars(report)["context"].kwargs.update(subtest["kwargs"])


def share_id(report: pytest.TestReport, item: pytest.Item) -> None:
    """As in plain pytest. From 9.2 on, a restored report would keep a parsed id of its own."""
    if "_id" in vars(report):
        vars(report)["_id"] = item._id  # type: ignore[attr-defined, unused-ignore]


def benchmark_session(config: pytest.Config) -> Any:
    return getattr(config, "_benchmarksession", None)


def coverage_controller(config: pytest.Config) -> Any:
    return getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)


def skip_coverage_report(config: pytest.Config) -> None:
    """After the loop pytest-cov would combine every worker's file, and judge a part of the run."""
    plugin: Any = config.pluginmanager.get_plugin("_cov")
    plugin.cov_controller.finish, plugin._should_report = lambda: None, lambda: False


def remote_info(gateway: Any) -> Any:
    return gateway._rinfo()


class AnswersRemoteInfo:
    """The base of a stand-in for a gateway, which xdist and pytest-cov ask where it runs."""

    info: Any

    def _rinfo(self) -> Any:
        return self.info


def scope_splitter(scheduler: Any) -> Callable[[str], str] | None:
    """From a test's id to the group that the scheduler keeps on one worker, if it has groups."""
    return getattr(scheduler, "_split_scope", None)
