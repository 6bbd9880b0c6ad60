"""``python -m gpu_suite``."""

from gpu_suite.commands.main import main

raise SystemExit(main())
