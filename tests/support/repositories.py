"""A suite's folder as a git repository."""

import subprocess


def git(suite, *words):
    who = "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    return subprocess.check_output(["git", *who, *words], cwd=suite.path, text=True).strip()


def commit(suite, files=(), /, **modules):
    suite.write({".gitignore": "__pycache__\n.pytest_cache\n", **dict(files)}, **modules)
    if not (suite.path / ".git").exists():
        git(suite, "init", "-qb", "main")
    git(suite, "add", "-A")
    git(suite, "commit", "-qm", "Change", "--allow-empty")
    return git(suite, "rev-parse", "HEAD")
