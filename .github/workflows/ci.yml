name: CI

on:
  push:
    branches: [main]
  pull_request:
  # A release runs it first.
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        # The upgrade test builds the last release's gateway from the history.
        with: { fetch-depth: 0 }
      - uses: mamba-org/setup-micromamba@v2
      # The compiler is pinned because each new clippy has new warnings.
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      # The test cluster runs in namespaces of its own, which Ubuntu allows only root to make.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run

  minimum-rust:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.88 --profile minimal
      - run: cargo +1.88 check --locked --all-features -p tower-weir -p weir-gateway
