name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # .ci/run installs the package from this clone's git URL
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.14
            3.15
      - run: bash .ci/run
