"""Reading what follows a slash command's name."""


def take_flag(flag: str, argument: str) -> tuple[bool, str]:
    """Whether the flag stands anywhere among the words, and the other words."""
    words = argument.split()
    return flag in words, " ".join(word for word in words if word != flag)


def unquoted(path: str) -> str:
    """A file dropped on a terminal arrives in quotes, or with its spaces escaped."""
    return path[1:-1] if path[:1] in ("'", '"') and path.endswith(path[0]) else path.replace("\\ ", " ")
