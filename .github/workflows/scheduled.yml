# jact puts no cap on JAX, so a release of JAX can break it with no commit here.
name: Long checks

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.12
            3.14
            3.15
      - run: pip install uv --editable ".[test]"
      - run: pytest -q -n auto
      - run: .ci/scheduled
        if: ${{ !cancelled() }}
