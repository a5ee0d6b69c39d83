# Fits run on this machine, one a core.
kind: local
