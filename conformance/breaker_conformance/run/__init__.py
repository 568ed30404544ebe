"""The check of one adapter: the main loop, triage, sufficiency, determinism and pinning."""
