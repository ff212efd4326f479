name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, test-disruptions, test-clusters, test-hosts]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7
        with:
          python-version: "3.11"
      - uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6
        with:
          path: ~/.cache/caph
          key: tools-${{ matrix.target }}-${{ hashFiles('caph/sandbox/toolchain.py', 'caph/sandbox/tools/go.sum') }}
      - name: Allow the user namespaces that simulated hosts run in
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: make ${{ matrix.target }}

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7
        with:
          persist-credentials: false
      - run: docker build --tag localhost/caph .
      - run: docker run --rm --read-only localhost/caph run --help
