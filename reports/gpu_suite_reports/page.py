"""Turns a template, its data and the static files into one page that needs nothing else."""

import base64
import functools
import json
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from gpu_suite_reports import findings, regressions, text, units
from gpu_suite_reports.rows import Row

_HERE = Path(__file__).parent
_STYLES = ("base.css", "parts.css")
_SCRIPTS = ("dom.js", "format.js", "view.js", "chart.js")
# Up to here the data stays readable, so that a page can be searched with grep.
PLAIN_DATA_BYTES = 2_000_000


def render(template: str, scripts: Sequence[str], data: object, **context: Any) -> str:
    """``data`` is for the scripts; its strings must have been through ``text``."""
    encoding, packed = _pack(data)
    return (
        _environment()
        .get_template(template)
        .render(
            context,
            style=_static(_STYLES),
            script=_static((*_SCRIPTS, *scripts)),
            data=Markup(packed),
            encoding=encoding,
        )
    )


def to_json(data: object) -> str:
    """JSON that cannot end the script element around it, or open a comment in it."""
    dumped = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return dumped.replace("<", "\\u003c")


def _pack(data: object) -> tuple[str, str]:
    plain = to_json(data)
    encoded = plain.encode()
    if len(encoded) <= PLAIN_DATA_BYTES:
        return "json", plain
    return "deflate", json.dumps(base64.b64encode(zlib.compress(encoded, 3)).decode())


@functools.cache
def _static(names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((_HERE / "static" / name).read_text("utf-8") for name in names))


def job_link(run: Row) -> str | None:
    """The CI job's address, if it is one: it came from an environment variable."""
    url: str = run.get("ci_url", "")
    return url if re.fullmatch(r"https?://[!-~]+", url) else None


def repository_link(run: Row) -> str | None:
    found = re.match(r"(.+)/actions/runs/\d+", job_link(run) or "")
    return found[1] if found else None


def _test_link(nodeid: str) -> str:
    return "#test=" + quote(text.name(nodeid), safe="/:")


def _inert(value: object) -> object:
    return text.clean(value) if type(value) is str else value


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        finalize=_inert,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,
    )
    environment.filters.update(
        amount=units.amount,
        cut=text.cut,
        duration=units.duration,
        first_line=text.first_line,
        heading=units.heading,
        moment=units.moment,
        name=lambda value: text.cut(text.name(value), 1_000),
        number="{:,}".format,
        plural=text.plural,
        size=units.size,
        test_link=_test_link,
    )
    environment.globals.update(
        command_of=findings.command,
        commit_range=regressions.commit_range,
        growth=units.growth,
        job_link=job_link,
        plain_error=findings.plain_error,
        repository_link=repository_link,
        sentence=findings.sentence,
        tallies=findings.tallies,
    )
    return environment
