name: Lint and tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"] # NumPy, pandas, pyarrow and pytest are the newest on the last
    # Debian, as root: .ci/run installs Chromium with apt, and Ubuntu has it only as a snap.
    container: python:${{ matrix.python }}-bookworm
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2 # .ci/run takes actionlint from it
      - name: Lint and test
        shell: bash
        run: |
          git config --global --add safe.directory "$PWD"
          # The tests run suites that fail on purpose: keep those off this job's summary.
          env -u GITHUB_ACTIONS -u GITHUB_STEP_SUMMARY bash .ci/run

  oldest:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    container: python:3.11-bookworm
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Test with the oldest versions that we declare
        shell: bash
        run: |
          git config --global --add safe.directory "$PWD"
          env -u GITHUB_ACTIONS -u GITHUB_STEP_SUMMARY -u CI make test-oldest
