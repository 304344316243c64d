name: CI
on: [push, pull_request]
permissions: { contents: read }

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # The checks install Debian's packages, and make network namespaces.
    container: { image: "rust:1.95-bookworm", options: --privileged }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - run: apt-get update && apt-get install -y python3-venv && rustup component add clippy rustfmt
      - run: git config --global --add safe.directory "$PWD" && .ci/run
