# Builds, signs and pushes the images that the registry lacks.
# A GPU runner has the labels of its GPU's exact name and of each count that it can serve: h100-sxm-80gb, gpus-1, gpus-2.
name: Images

# Never on a pull request: its code would run on the GPU runners, with the right to push.
on:
  push:
    branches: [main, master]
  workflow_dispatch:

permissions: {}

# A build that has compiled for an hour is not cancelled for a newer commit.
concurrency:
  group: images
  cancel-in-progress: false

defaults:
  run:
    shell: bash

jobs:
  missing:
    # A fork has neither the runners nor the registry, and the moving tags follow the default branch only.
    if: ${{ !github.event.repository.fork && github.ref_name == github.event.repository.default_branch }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      packages: read
    outputs:
      images: ${{ steps.list.outputs.images }}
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
        id: list
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: |
          trtbake build --all --missing --locked >"$RUNNER_TEMP/missing.json"
          python3 .github/matrix.py <"$RUNNER_TEMP/missing.json" >>"$GITHUB_OUTPUT"

  build:
    needs: missing
    if: ${{ needs.missing.outputs.images != '[]' }}
    name: ${{ matrix.name }} for ${{ matrix.gpu }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.missing.outputs.images) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions:
      contents: read
      packages: write
      # Keyless signing.
      id-token: write
    env:
      NAME: ${{ matrix.name }}
      GPU: ${{ matrix.gpu }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: sigstore/cosign-installer@6f9f17788090df1f26f669e9d70d6ae9567deba6 # v4.1.2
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
        # In a folder that ends with the job, since a self-hosted runner's home does not.
        run: |
          export DOCKER_CONFIG="$RUNNER_TEMP/docker"
          echo "DOCKER_CONFIG=$DOCKER_CONFIG" >>"$GITHUB_ENV"
          docker login "$HOST" --username "$LOGIN" --password-stdin <<<"$TOKEN"
      - name: Compile, verify, push and sign
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: trtbake build "$NAME" --gpu "$GPU" --locked --push --sign | tee "$RUNNER_TEMP/image"
      - name: Summary
        run: |
          {
            printf '### %s for %s\n\n~~~text\n' "$NAME" "$GPU"
            trtbake inspect "$(<"$RUNNER_TEMP/image")"
            echo '~~~'
          } >>"$GITHUB_STEP_SUMMARY"
