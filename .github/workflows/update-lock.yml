# Pins the newest base digests and model commits, and offers them as one pull request.
name: Update the lock

on:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: update-lock

jobs:
  update:
    if: ${{ !github.event.repository.fork }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # Only the last step gets the token.
          persist-credentials: false
      - name: Install trtbake
        env:
          TRTBAKE_REPOSITORY: ${{ secrets.TRTBAKE_REPOSITORY }}
        run: bash .github/install-trtbake.sh
      - name: Lock, and render where Dockerfiles are kept
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: |
          trtbake lock --update
          if [ -n "$(git ls-files '*images/*/recipe.yaml')" ]; then trtbake render; fi
      - name: Open or refresh the pull request
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: update-lock
        run: |
          git add --all
          if git diff --cached --quiet; then
            echo "The lock is current." >>"$GITHUB_STEP_SUMMARY"
            exit
          fi
          title="Pin the newest bases and model commits"
          body="Merging this rebuilds each image whose pins changed."
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com \
            commit --message "$title" --message "$body"
          gh auth setup-git
          git push --force origin "HEAD:refs/heads/$BRANCH"
          if [ "$(gh pr list --head "$BRANCH" --state open --json isCrossRepository \
            --jq 'map(select(.isCrossRepository | not)) | length')" = 0 ]; then
            gh pr create --head "$BRANCH" --base "$GITHUB_REF_NAME" --title "$title" --body "$body"
          fi
