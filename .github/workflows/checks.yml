# Everything that needs no GPU. This is the only workflow that runs for pull requests.
name: Checks

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  code:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install the locked test libraries
        run: |
          source tests/environment.sh
          dirname "$(command -v ruff)" >>"$GITHUB_PATH"
      - name: Lint
        run: ruff check . && ruff format --check .
      - name: Types
        run: mypy
      - name: Layers
        run: PYTHONPATH=src:entrypoint lint-imports --no-cache
      - name: Rendered Dockerfiles are current
        run: ./build.py render --check

  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          # One test runs the last release, which it takes from the history.
          fetch-depth: 0
      - name: Fetch micromamba
        run: |
          "$CONDA/bin/conda" create --yes --quiet --prefix "$RUNNER_TEMP/conda" \
            --override-channels --channel conda-forge micromamba
      # The tests unpack Debian's packages and start Docker daemons of their own, so they run as root on Debian 12.
      # Those daemons keep their layers in /tmp, which therefore can't be on the container's own overlay.
      - name: Tests
        run: |
          docker run --rm --init --privileged --cgroupns=host --env CI --volume /tmp \
            --volume "$RUNNER_TEMP/conda:$RUNNER_TEMP/conda:ro" --env "MICROMAMBA=$RUNNER_TEMP/conda/bin/micromamba" \
            --volume "$PWD:/checkout" --workdir /checkout python:3.11-bookworm bash -euc '
              apt-get update -qq
              apt-get install -qq iproute2
              ln -s "$MICROMAMBA" /usr/local/bin/
              git config --global safe.directory /checkout
              tests/run'

  cpu-image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Build the CPU image and verify it
        run: ./build.py verify "$(./build.py build smollm2-cpu)"
