# Plans every entry, checks that the lock is current, and lists the images that merging would build.
name: Plan

# On a push and not on a pull request, so that only those who may write here run anything with its secrets.
on:
  push:
    branches-ignore: [main, master]
  workflow_dispatch:

permissions:
  contents: read
  packages: read

concurrency:
  group: plan-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install trtbake
        env:
          TRTBAKE_REPOSITORY: ${{ secrets.TRTBAKE_REPOSITORY }}
        run: bash .github/install-trtbake.sh
      - name: Log in to the registry
        env:
          HOST: ${{ vars.REGISTRY_HOST || 'ghcr.io' }}
          LOGIN: ${{ vars.REGISTRY_USER || github.actor }}
          # The job's own token goes to GHCR only.
          TOKEN: ${{ secrets.REGISTRY_PASSWORD || (!vars.REGISTRY_HOST && github.token) || '' }}
        run: docker login "$HOST" --username "$LOGIN" --password-stdin <<<"$TOKEN"
      - name: List the images that the registry lacks
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: |
          trtbake build --all --missing --locked >"$RUNNER_TEMP/missing.json"
          {
            printf '### Merging this builds\n\n'
            jq --raw-output '.images | map("- " + .reference) | .[0] //= "Nothing." | .[]' "$RUNNER_TEMP/missing.json"
          } >>"$GITHUB_STEP_SUMMARY"
