"""Questions with lettered options, answered by a language model."""
