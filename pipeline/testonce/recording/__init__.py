"""Record a run: its folder, stored config, frozen systems and uploads to MLflow."""
