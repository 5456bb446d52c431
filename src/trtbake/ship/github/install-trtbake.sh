#!/bin/bash
# Gives the job's later steps `trtbake`, from one commit and with that commit's locked libraries.
set -euo pipefail

# To upgrade, change the commit. `trtbake --version` prints that of your own copy, which should be the same.
repository=''
commit=''
catalogue=''

# The secret is for a private repository, whose address holds a token.
repository="${TRTBAKE_REPOSITORY:-$repository}"
if [[ -z $repository || ! $commit =~ ^[0-9a-f]{40}$ ]]; then
    echo "::error::Set 'repository' in $0 to trtbake's git address, and 'commit' to a whole commit hash."
    exit 2
fi

folder="$RUNNER_TEMP/trtbake"
git init --quiet "$folder/source"
git -C "$folder/source" fetch --quiet --depth 1 -- "$repository" "$commit"
git -C "$folder/source" checkout --quiet "$commit"
python3 -m venv "$folder/python"
install=("$folder/python/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps)
"${install[@]}" --require-hashes --requirement "$folder/source/src/trtbake/requirements.txt"
"${install[@]}" "$folder/source"

mkdir "$folder/bin"
printf '#!/bin/bash\nexec %q --file=%q "$@"\n' "$folder/python/bin/trtbake" "$catalogue" >"$folder/bin/trtbake"
chmod +x "$folder/bin/trtbake"
echo "$folder/bin" >>"$GITHUB_PATH"
"$folder/bin/trtbake" --version
