# shellcheck shell=bash
# Source this at the repository's root to get the locked test libraries and linters on PATH.
export TRTBAKE_TEST_TOOLS="${TRTBAKE_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/trtbake-tests}"
environment="$TRTBAKE_TEST_TOOLS/python-$( (cat tests/requirements.txt && python3 -VV) | sha256sum | cut -c1-16)"
mkdir -p "$TRTBAKE_TEST_TOOLS"
(
    flock 9
    if [ ! -e "$environment/ready" ]; then
        echo "Installing the test libraries in $environment" >&2
        python3 -m venv --clear "$environment" &&
            "$environment/bin/pip" install --quiet --no-compile --require-hashes --no-deps -r tests/requirements.txt &&
            touch "$environment/ready"
    fi
) 9>"$environment.lock"
export MYPY_CACHE_DIR="${MYPY_CACHE_DIR:-$environment.mypy}"
# The tests start Python hundreds of times, which is slow without byte code.
unset PYTHONDONTWRITEBYTECODE
export PATH="$environment/bin:$PATH"
