name: Tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: Tests
            python: "3.15"
            run: pip install --editable ".[test]" && pytest -q -n auto
          - name: The oldest supported JAX
            python: "3.12"
            run: .ci/minimum
          - name: Linters
            python: "3.15"
            run: .ci/lint
          - name: Site
            python: "3.15"
            run: CHROMIUM=$(command -v google-chrome) .ci/docs
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: pip install uv
      - run: ${{ matrix.run }}
