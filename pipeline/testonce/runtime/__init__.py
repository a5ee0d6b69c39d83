"""Every class that is saved inside a model. Nothing here imports the rest of testonce."""
