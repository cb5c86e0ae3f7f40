# Copy this to .github/workflows/. It expects safety/suite.yaml and safety/baseline.json, and
# pytest-jailbench in requirements.txt.
name: Release gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  safety:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
          cache: pip
      - run: pip install --requirement requirements.txt

      # Models only. jailbench's own cache holds harmful answers, which pull requests could read.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ hashFiles('safety/suite.yaml') }}

      # The leaderboard and the diff appear in the run's summary.
      - run: >-
          pytest --jailbench safety
          --jailbench-baseline safety/baseline.json
          --junitxml junit.xml

      # records.jsonl is left out, for the same reason.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: safety-reports
          path: |
            junit.xml
            jailbench-results/summary.json
            jailbench-results/report.html
            jailbench-results/*.md
