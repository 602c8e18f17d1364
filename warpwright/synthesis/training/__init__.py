"""Backward passes: what to save for them, and the fusions that only they need."""
