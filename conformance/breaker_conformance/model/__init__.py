"""The trace format, its files, and the spec's answers to a trace."""
