# At random, whatever the labels. Duplicates stay on one side.
kind: random
