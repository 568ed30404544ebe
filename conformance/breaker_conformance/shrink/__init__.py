"""Reduces a failing trace to a minimal one."""
