"""One analysis a file. Each returns plain values, and neither draws nor logs."""
