"""``gpu-suite bisect``: the plan for one test, and the search over commits."""
