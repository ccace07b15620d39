"""Logs as JSON Lines files, one for each session."""
