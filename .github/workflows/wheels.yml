# Builds the sdist and every CPU wheel on Linux, tests the wheels on their own systems, and for a
# tag attaches them all to a release.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        platform: [linux-x86_64, linux-aarch64, windows, macos]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: make wheels ARGS="--platforms ${{ matrix.platform }}"
      - if: matrix.platform == 'macos'
        run: make check-macos
      - if: matrix.platform == 'linux-x86_64'
        run: .venv/bin/python -c "from building import backend; backend.build_sdist('dist')"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist/torchops-*

  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2022, macos-14]
        python: ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Install the wheel, beside the oldest torch on the oldest Python and else the newest
        run: |
          rm -r torchops torchops_launch
          pip install --no-cache-dir "${{ matrix.python == '3.10' && 'torch==2.10.*' || 'torch' }}" hypothesis jiwer numpy pytest scipy
          pip install --no-index --only-binary :all: --find-links dist torchops
      - run: torchops
      - run: python -m pytest @tests/installs/portable.txt

  publish:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
