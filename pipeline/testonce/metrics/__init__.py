"""Pure functions of arrays, by family."""
