# The logic is in scripts/release, so that it can be run anywhere. See docs/releasing.md.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

concurrency: release-${{ github.ref }}

jobs:
  tag:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - run: scripts/release check "$GITHUB_REF_NAME"

  ci:
    needs: tag
    uses: ./.github/workflows/ci.yml

  build:
    needs: ci
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - run: scripts/release build "weir-gateway:$RUNNER_ARCH"
      - run: scripts/release pack "weir-gateway:$RUNNER_ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: build-${{ runner.arch }}
          path: target/dist
          if-no-files-found: error
          overwrite: true

  assemble:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/download-artifact@v4
        with: { pattern: build-*, merge-multiple: true, path: target/dist }
      - run: scripts/release assemble
      - uses: actions/upload-artifact@v4
        with: { name: dist, path: target/dist, if-no-files-found: error, overwrite: true }

  # Nothing is published before this job.
  registry:
    needs: assemble
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/download-artifact@v4
        with: { name: dist, path: target/dist }
      # Helm reads Docker's credentials too.
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - run: scripts/release push-images
      - run: scripts/release push-chart

  # After the registry, since a crate's version can never be replaced.
  crates:
    needs: registry
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    environment: crates-io
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/release publish-crates
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}

  announce:
    needs: crates
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/download-artifact@v4
        with: { name: dist, path: target/dist }
      - run: scripts/release announce
        env:
          GH_TOKEN: ${{ github.token }}
