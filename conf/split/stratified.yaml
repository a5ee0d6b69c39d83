# At random, with each class in the same shares. Duplicates stay on one side.
kind: stratified
