"""The stages that `protocol` puts in order."""
