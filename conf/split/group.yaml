# Each value of data.group stays on one side.
kind: group
