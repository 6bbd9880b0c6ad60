"""``gpu-suite budget``: which kernels cannot launch, told without a GPU."""

import argparse
import json
import math
import re
import shlex
import sys
from pathlib import Path

from gpu_suite.commands.common import add_json
from gpu_suite.errors import BadInput
from gpu_suite.launch.budget.inputs import DEFAULT_ARCH, Request, Survey, survey
from gpu_suite.launch.budget.verdicts import Budget, judge, launches
from gpu_suite.launch.names import bare_name
from gpu_suite.launch.occupancy import arch_number

_GENERATIONS = (3, 5, 6, 7, 8, 9, 10, 11, 12)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a .cu, PTX, cubin or fatbin file, a library, a wheel, or a folder such as CuPy's "
        "kernel cache",
    )
    add(
        "--arch",
        action="append",
        default=[],
        help="the card to judge for, such as sm_80; repeat it or use commas. Default: all that a "
        f"binary holds, and {DEFAULT_ARCH} for a source",
    )
    add("--block", metavar="N", help="threads in a block, or 32x32. Default: the declared bound")
    add("--match", metavar="TEXT", help="only kernels with this in their name")
    add("--all", action="store_true", help="list every kernel, with its whole name")
    add_json(parser)
    add = parser.add_argument_group("compiling").add_argument
    add("-I", dest="includes", action="append", default=[], metavar="DIR", help="find headers here")
    add("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="a macro")
    add("-G", "--debug", action="store_true", help="compare with the debug build of each source")
    add(
        "--instance",
        action="append",
        default=[],
        metavar="NAME",
        help="an instance of a template kernel to compile, such as 'scale<float>'",
    )
    add(
        "--option",
        action="append",
        default=[],
        help="any other option of the compiler, as in --option=--use_fast_math",
    )
    add("--nvcc", action="store_true", help="compile every source with nvcc")
    add("--jit", action="store_true", help="assemble a library's PTX, however much there is")


def run(args: argparse.Namespace) -> int:
    block = None if args.block is None else _parse_block(args.block)
    found = survey(args.paths, _request(args))
    budgets = judge(found.kernels, block)
    _check_request(args, found, budgets)
    if args.match:
        budgets = [b for b in budgets if args.match.lower() in f"{b['name']} {b['symbol']}".lower()]
        if not budgets and found.kernels:
            found.problems.append(f"none of {len(found.kernels):,} kernels matches {args.match!r}")
    if not budgets:  # a check that looked at nothing must not pass
        causes = found.problems or [f"no kernels in {', '.join(map(str, args.paths))}"]
        raise BadInput("\n".join([*causes, *found.notes]))
    if args.json:
        _print_json(budgets, found)
    else:
        from gpu_suite.launch.budget.table import print_table

        print_table(budgets, found.notes, block, args.all)
    if found.problems:
        sys.stdout.flush()
        raise BadInput("\n".join(found.problems))
    return 0 if all(map(launches, budgets)) else 1


def _request(args: argparse.Namespace) -> Request:
    for folder in args.includes:
        if not Path(folder).is_dir():
            raise BadInput(f"-I {folder}: no such folder")
    try:
        options = [word for option in args.option for word in shlex.split(option)]
    except ValueError as error:
        raise BadInput(f"--option: {error}") from None
    options += [f"-I{folder}" for folder in args.includes] + [f"-D{d}" for d in args.defines]
    archs = [_parse_arch(word) for given in args.arch for word in given.split(",")]
    return Request(
        list(dict.fromkeys(archs)), options, args.instance, args.debug, args.nvcc, args.jit
    )


def _check_request(args: argparse.Namespace, found: Survey, budgets: list[Budget]) -> None:
    """Say so when something that was asked for was not done."""
    if args.instance and not found.problems:
        names = {bare_name(budget["name"]) for budget in budgets}
        for instance in args.instance:
            if bare_name(instance) not in names:
                found.problems.append(f"--instance {instance}: no source has such a kernel")
    if args.debug and (count := sum("debug" not in budget for budget in budgets)):
        found.notes.append(f"no debug build for {count:,} of the kernels: it needs the .cu file")
    if count := sum(not kernel.resources.linked for kernel in found.kernels):
        found.notes.append(f"linking may raise the registers of {count:,} relocatable kernels")


def _parse_arch(word: str) -> str:
    number = arch_number(word)
    if number // 10 not in _GENERATIONS:
        raise BadInput(f"{word} is no architecture that is known here: sm_30 to sm_121 are")
    suffix = word.strip().lower()[-1]
    return f"sm_{number}{suffix if suffix in 'af' else ''}"


def _parse_block(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}([x,][1-9]\d{0,8}){0,2}", text.strip()):
        raise BadInput(f"--block {text}: give a number of threads such as 256, or 32x32")
    return math.prod(map(int, re.split("[x,]", text)))


def _print_json(budgets: list[Budget], found: Survey) -> None:
    """A kernel a line, so that a large library's answer is never held as one string."""
    write = sys.stdout.write
    write('{"kernels": [')
    for index, budget in enumerate(budgets):
        write(f"{',' if index else ''}\n  {json.dumps(budget)}")
    write(f'\n ],\n "notes": {json.dumps(found.notes)},')
    write(f'\n "problems": {json.dumps(found.problems)}}}\n')
