# By group, by time or by both, as data.group and data.time are declared; otherwise stratified.
kind: auto
