"""Frames in, pages out: a run's page, the nightly site, and GitHub's summary and annotations.

Each loads on first use, since most runs need only their page.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpu_suite_reports.annotations import render_annotations
    from gpu_suite_reports.run_page import render_run
    from gpu_suite_reports.site import SITE_COLUMNS, build_site
    from gpu_suite_reports.summary import render_summary

__all__ = ["SITE_COLUMNS", "build_site", "render_annotations", "render_run", "render_summary"]

_HOMES = {
    "SITE_COLUMNS": "site",
    "build_site": "site",
    "render_annotations": "annotations",
    "render_run": "run_page",
    "render_summary": "summary",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
