"""Frames in, pages out: a run's page, the nightly site, and GitHub's summary and annotations."""

from gpu_suite_reports.annotations import render_annotations
from gpu_suite_reports.run_page import render_run
from gpu_suite_reports.site import SITE_COLUMNS, build_site
from gpu_suite_reports.summary import render_summary

__all__ = ["SITE_COLUMNS", "build_site", "render_annotations", "render_run", "render_summary"]
