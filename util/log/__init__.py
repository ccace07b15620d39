"""The records of one session, and what can be read from them. None of it waits for LangChain."""
