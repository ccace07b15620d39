"""Finding old messages: an index of the log, a ranker over it, and the excerpts that reach the prompt."""
