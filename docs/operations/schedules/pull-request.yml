# Copy to .github/workflows/ in the repository that holds churn.yaml.
name: gate
on: pull_request
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: gate-${{ github.ref }}
  cancel-in-progress: true
jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      # The champion and the ledger are on a server. A fork's pull request gets no secrets.
      MLFLOW_TRACKING_URI: ${{ secrets.MLFLOW_TRACKING_URI }}
    steps:
      - name: Require the server
        run: test -n "$MLFLOW_TRACKING_URI"
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements.txt
      - name: Compare with the champion
        run: testonce run churn.yaml gates.baseline=models:/churn@champion out=gate
      - name: Post the verdict
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: |
          if [ -f gate/gates.md ]; then
            cat gate/gates.md >> "$GITHUB_STEP_SUMMARY"
            gh pr comment "$PULL_REQUEST" --body-file gate/gates.md
          fi
