"""One `pytest --gpu-suite` run, as the main process sees it."""
