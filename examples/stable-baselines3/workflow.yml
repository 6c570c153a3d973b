# For GitHub Actions, as .github/workflows/learning.yml. Set the repository variable LOCKSTEP_WHEEL to the address of
# the wheel that Lockstep's `./x package` makes, or to its path in this repository.
name: learning
on: pull_request

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # the pull request's merge, and the commit that it is merged into
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install stable-baselines3 "${LOCKSTEP_WHEEL:?set this repository variable}"
        env:
          LOCKSTEP_WHEEL: ${{ vars.LOCKSTEP_WHEEL }}
      - run: trainer audit ppo.toml --set steps=2048
      - run: trainer check --against HEAD^
      - if: always() && hashFiles('lockstep-report/summary.md') != ''
        run: cat lockstep-report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: lockstep-report
          path: lockstep-report
