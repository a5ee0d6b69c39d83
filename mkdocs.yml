site_name: testonce
site_description: Split without leaks, tune on validation, freeze, and test once.
site_dir: site
strict: true
use_directory_urls: false

theme:
  name: material
  # Without this, the pages would fetch their fonts from another host.
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

plugins: [search]
hooks: [tools/site_hooks.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Getting started:
      - Installing: getting-started/install.md
      - Tutorial: getting-started/tutorial.md
      - Reading the report: getting-started/report.md
      - Case study: getting-started/case-study.md
      - Glossary: getting-started/glossary.md
  - Guide:
      - Your data: guide/data.md
      - Splits: guide/splits.md
      - Leakage checks: guide/checks.md
      - Models and tuning: guide/models.md
      - From goal to decision: guide/decisions.md
      - Testing once: guide/test-once.md
      - Finding out where a model fails: guide/analyses.md
      - Neural models for text: guide/text-models.md
      - Your own training loop: guide/own-code.md
      - Your own metric: guide/own-metric.md
      - Models made elsewhere: guide/score.md
  - Tasks:
      - Classification: tasks/classification.md
      - Several labels a row: tasks/multilabel.md
      - Regression: tasks/regression.md
      - Forecasting: tasks/forecasting.md
      - Clustering: tasks/clustering.md
      - Ranking: tasks/ranking.md
      - Recommendation: tasks/recommendation.md
      - Tagged entities: tasks/tagging.md
      - Translations and summaries: tasks/generation.md
      - Transcripts: tasks/transcription.md
      - Question answering: tasks/question-answering.md
      - Multiple choice: tasks/multiple-choice.md
      - Perplexity: tasks/perplexity.md
      - Judged outputs: tasks/judged.md
      - Human ratings: tasks/ratings.md
  - Operations:
      - Hydra: operations/hydra.md
      - Notebooks and scripts: operations/python.md
      - Sweeps: operations/sweeps.md
      - MLflow's UI: operations/mlflow.md
      - The store: operations/store.md
      - Gates: operations/gates.md
      - Retraining: operations/retraining.md
      - Monitoring: operations/monitoring.md
      - Running language models: operations/language-models.md
      - Prompts and decoding: operations/prompts.md
      - Your own RAG system or agent: operations/own-system.md
      - Scorecard: operations/scorecard.md
      - Beyond one machine: operations/scale-out.md
      - Troubleshooting: operations/faults.md
  - Reference:
      - Commands: reference/commands.md
      - Python: reference/python.md
      - Configuration: reference/config.md
      - Metrics: reference/metrics.md
      - Input files: reference/files.md
      - Your own models and metrics: reference/own-code.md
      - A run's folder: reference/outputs.md
      - Exit codes: reference/exit-codes.md
  - Methods:
      - The protocol:
          - Columns and labels: methods/columns.md
          - How rows are split: methods/splits.md
          - The leakage checks: methods/checks.md
          - Models, encodings and seeds: methods/models.md
          - Validation: methods/validation.md
          - Metrics, thresholds and calibration: methods/decisions.md
          - The ledger and the frozen system: methods/ledger.md
          - Scoring and comparing: methods/scoring.md
          - Intervals and paired tests: methods/intervals.md
          - Intervals of your own metrics: methods/custom-metrics.md
          - Retraining: methods/retraining.md
          - Alerts: methods/alerts.md
      - The analyses:
          - The report and the card: methods/report.md
          - Subgroups and fairness: methods/subgroups.md
          - Weak slices and errors: methods/errors.md
          - Robustness and other domains: methods/robustness.md
          - Explanations: methods/explanations.md
          - Many systems at once: methods/leaderboard.md
          - Errors in generated text: methods/generation-errors.md
          - How often the text heuristics are right: methods/text-heuristics.md
          - Checks of an LLM: methods/llm-checks.md
      - The tasks and their models:
          - Answers, rejection and dominant errors: methods/classifier-rules.md
          - Neural classifiers and text metrics: methods/neural.md
          - Prompts and pretrained classifiers: methods/prompted-classifiers.md
          - Many labels and entities: methods/many-labels.md
          - Regression: methods/regression.md
          - Forecasting: methods/forecasting.md
          - Clustering: methods/clustering.md
          - Ranking: methods/ranking.md
          - Recommendation: methods/recommendation.md
          - Text metrics: methods/generation.md
          - Error rates of transcripts: methods/transcription.md
          - Language models against references: methods/language-models.md
          - Correcting a judge: methods/judges.md
          - Agreement and rated systems: methods/ratings.md
      - Background:
          - Performance: methods/performance.md
          - The case study's data: methods/example-data.md
          - Alternatives: methods/alternatives.md
