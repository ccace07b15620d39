"""The longtalk agent: the chain, its models and tools, the command and the demo."""
