# By time, and later partitions hold unseen groups only.
kind: group_time
