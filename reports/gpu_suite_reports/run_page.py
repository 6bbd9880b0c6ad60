"""The page of one run."""

import jinja2

from gpu_suite_reports.rows import Comparison, Frames
from gpu_suite_reports.summary import render_summary


def render_run(frames: Frames, run_id: str, comparison: Comparison | None = None) -> str:
    page = '<!doctype html><meta charset="utf-8"><title>gpu-suite</title><pre>{{ text }}</pre>'
    text = render_summary(frames, run_id, comparison)
    return jinja2.Template(page, autoescape=True).render(text=text)
