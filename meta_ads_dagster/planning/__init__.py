"""What is due and why, how it is cut into runs, and each day's state. It does no I/O."""
