"""The subcommands of `longtalk`."""
