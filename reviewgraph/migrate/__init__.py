"""Migrate modules in parallel: plan, edit, check, gate and integrate."""
