"""Benchmarks. `make bench` runs them all, and docs/speed.md holds the figures."""
