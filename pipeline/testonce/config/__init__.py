"""The composed config, as pydantic models."""
