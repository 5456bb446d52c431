#!/bin/bash
# Gives the job's later steps `trtbake`. Here that is this checkout. `init --github` writes another script of this
# name, which installs a pinned one, beside copies of matrix.py, images.yml and update-lock.yml.
set -euo pipefail
mkdir "$RUNNER_TEMP/bin"
ln -s "$PWD/build.py" "$RUNNER_TEMP/bin/trtbake"
echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
