name: GPU

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  suite:
    # A fork's code runs only at the moment when a maintainer adds the label. That the label is
    # present is not enough, since the fork may have pushed again after it was added.
    if: >-
      github.event_name == 'workflow_dispatch'
      || (github.event.action == 'labeled' && github.event.label.name == 'run-gpu')
      || (github.event.action != 'labeled'
      && github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    concurrency:
      group: gpu-${{ github.ref }}
      cancel-in-progress: true
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install
        env:
          CUDA_EXTRA: ${{ vars.CUDA_EXTRA || 'cuda13' }}
        run: |
          python3 -m venv .venv
          .venv/bin/python -m pip install ".[$CUDA_EXTRA,dev]"
      - name: Take the nights' history as the baseline
        uses: actions/cache/restore@v5
        with:
          path: .gpu-suite
          key: gpu-suite-store-${{ github.run_id }}
          restore-keys: gpu-suite-store-
      - uses: ./.github/actions/gpu-suite
        with:
          python: .venv/bin/python
          args: suites/operators
          fail-on: failed,victim,brittle,flaky,state-sensitive,unresolved,regression
      - name: Check the harness on the card
        if: ${{ !cancelled() }}
        run: env -u GITHUB_ACTIONS -u GITHUB_STEP_SUMMARY make gpu-check PYTHON=.venv/bin/python

  # The check to require. GitHub counts a skipped job as passed, so `suite` would not do.
  passed:
    needs: suite
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      checks: read
    steps:
      - name: Pass only if this commit has passed on the GPU
        env:
          RESULT: ${{ needs.suite.result }}
          COMMIT: ${{ github.event.pull_request.head.sha || github.sha }}
          GH_TOKEN: ${{ github.token }}
        run: |
          if [ "$RESULT" = skipped ]; then # as for another label: the last real run stands
            RESULT=$(gh api "repos/$GITHUB_REPOSITORY/commits/$COMMIT/check-runs?check_name=suite&filter=all" \
              --jq '[.check_runs[] | select(.conclusion != "skipped")] | max_by(.started_at).conclusion')
          fi
          if [ "$RESULT" != success ]; then
            echo "::error::This commit has not passed on the GPU. A fork's needs the label run-gpu."
            exit 1
          fi
