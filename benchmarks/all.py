"""Run every benchmark in turn. Those that need a GPU say so where there is none."""

import subprocess
import sys
from pathlib import Path


def main() -> int:
    failed = False
    for script in sorted(Path(__file__).parent.glob("*.py")):
        if script.stem not in ("all", "common"):
            print(f"\n## {script.stem}\n", flush=True)
            failed |= subprocess.run([sys.executable, script]).returncode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
