"""What the scheduler and an allocation agree on."""

# Slurm sends it to the batch process alone, some time before the time limit.
WARNING_SIGNAL = "USR1"
# The note that an allocation leaves in its handover when it gets that signal.
TIME_IS_UP = "time-is-up"
# In a job's output, this begins the line that says why another try would fail in the same way.
CANNOT_START = "Rollhouse cannot start:"
