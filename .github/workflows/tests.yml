name: tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lowest-versions:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Try the lowest declared versions of the core
        run: python tools/check_lowest.py

  docker:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # Neither tool may be shipped here. Each secret is an address from which your own copy is downloaded.
      - name: Fetch the real tools that are supplied
        env:
          SPECTRA_JAR_URL: ${{ secrets.SPECTRA_JAR_URL }}
          ILASP_BIN_URL: ${{ secrets.ILASP_BIN_URL }}
        run: |
          if [ -n "$SPECTRA_JAR_URL" ]; then
            curl --fail --silent --show-error --location --output "$RUNNER_TEMP/spectra-cli.jar" "$SPECTRA_JAR_URL"
            echo "SPECTRA_JAR=$RUNNER_TEMP/spectra-cli.jar" >> "$GITHUB_ENV"
          fi
          if [ -n "$ILASP_BIN_URL" ]; then
            curl --fail --silent --show-error --location --output "$RUNNER_TEMP/ILASP" "$ILASP_BIN_URL"
            chmod +x "$RUNNER_TEMP/ILASP"
            echo "ILASP_BIN=$RUNNER_TEMP/ILASP" >> "$GITHUB_ENV"
          fi

      - name: Build the image that runs Spectra
        run: docker build --tag repairrl-spectra docker/spectra

      - name: Run the tests in RepairRL's image
        run: make docker-test
