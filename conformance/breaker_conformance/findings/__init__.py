"""Attributes a failure to a rule, and rates its effect on callers."""
