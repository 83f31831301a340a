name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      OMP_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install the independent DICOM tools
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y --no-install-recommends dicom3tools plastimatch
      - name: Install
        run: python -m pip install --constraint constraints.txt --editable ".[test]"
      - name: Lint and run every test
        if: runner.os == 'Linux'
        run: |
          ruff check .
          ruff format --check .
          mypy
          pytest --numprocesses 2 --dist loadfile
      # The other tests kill process groups and limit file sizes, as only some systems can.
      - name: Run the quick tests
        if: runner.os != 'Linux'
        run: pytest --numprocesses 2 --dist loadfile -m quick --ignore tests/review
      - name: Train, track and outline, in a folder with a space and an accent
        if: ${{ !cancelled() }}
        run: monai-lung demo --output "${{ runner.temp }}/démo run"
