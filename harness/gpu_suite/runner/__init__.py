"""pytest in worker processes: starting and forking them, hearing them, and ending them.

A worker stops at three points (see `worker`), and isolation forks from the latest safe one. Once
the user's code has run, that takes an untouched CUDA, and no thread, child process, open file or
temporary folder: a child of a process that started CUDA cannot use it, and a child of one that used
OpenMP or a thread pool hangs. Where a conftest or a file ends up unfit, the template pauses inside
it (`preloading`). The main process has imported every file, so it is never a template. The
sequence's worker is a new interpreter, which collects while the main process does. With several
jobs, a file's template forks the next child while one runs.

If a worker dies or stays silent, the running test gets the signal, the stack and the output. Its
parent is a `keeper`, which ends the daemons that it leaves, and the `guardian` ends them all if the
main process is killed. On a machine with cards each runner also has a child that watches their
health, and asks it about every failure.
"""
