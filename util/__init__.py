"""The longtalk memory library. It knows no terminal and no provider."""
