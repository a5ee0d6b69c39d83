# Train, then validation, then test, by data.time or else by the file's row order.
kind: time
