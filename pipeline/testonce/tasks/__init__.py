"""One module a task: how it is scored and, where it can be fitted, learnt."""
