"""What happens between a question and its answer, the same for the chain, the middleware and `Memory`."""
