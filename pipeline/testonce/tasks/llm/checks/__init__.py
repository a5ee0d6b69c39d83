"""Check the behaviour and safety of a language model that writes text."""
