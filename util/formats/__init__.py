"""Other programs' histories in, ours out."""
