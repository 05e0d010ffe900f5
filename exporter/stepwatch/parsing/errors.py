"""The one error that reading a config raises."""


def printable(text: str) -> str:
    """Users' text with its control characters escaped, so that it cannot drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class ConfigError(Exception):
    """Its str() is the whole message: `file:line: key: problem`, less the parts that do not apply."""

    def __init__(self, problem: str, file: str = "", line: int | None = None, key: str = "") -> None:
        place = f"{file}:{line}" if file and line else file
        super().__init__(printable(": ".join(part for part in (place, key[:100], problem) if part)))
        self.problem, self.file, self.line, self.key = problem, file, line, key
