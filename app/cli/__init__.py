"""The `longtalk` command."""
