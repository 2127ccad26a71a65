"""Fan-out, scheduling, the retry policy, the log, recovery and the purge."""
