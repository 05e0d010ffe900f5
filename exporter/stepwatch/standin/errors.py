class BuildError(Exception):
    """The stand-in cannot be built here. The message says why."""


class MissingHeaders(BuildError):
    """The trainer has no CUDA build of PyTorch that the stand-in fits, or not its headers."""
