name: CI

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
  test:
    # The image has conda, with which ./dev installs the compiler and every library.
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Make room for the environments and the build
        run: sudo rm -rf /usr/local/lib/android

      # The two caches are apart because the environments are large and seldom change.
      - name: Cache the environments
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/weft/build
            ~/.cache/weft/lint
          key: environments-${{ hashFiles('environment.yml', 'environment-lint.yml') }}

      - name: Cache the results of the compiler and the linters
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/weft/actions
            ~/.cache/weft/mypy
            ~/.cache/weft/tidy
          key: results-${{ github.sha }}
          restore-keys: results-

      # Some tests run in user namespaces, which Ubuntu restricts.
      - name: Allow user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      # .ci/run would install these itself, but the runner's user isn't root.
      - name: Install the checkers
        run: sudo .ci/checkers.sh

      - run: .ci/run
