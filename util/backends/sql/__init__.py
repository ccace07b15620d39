"""Logs as rows in SQLite or PostgreSQL."""
