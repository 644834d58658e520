"""Why a move does not go on."""


class MoveError(Exception):
    """This attempt is over. The next starts again from the ledgers."""


class Cancelled(MoveError):
    """The move is no longer wanted."""


class Unmovable(MoveError):
    """Something in the buckets cannot travel. The message names it, and the cure."""


class Recopy(MoveError):
    """The second copy is unfinished or cannot be trusted, so it is thrown away."""

    def __init__(self, message: str, reason: str = "CopyRestarted") -> None:
        super().__init__(message)
        self.reason = reason
        self.link: str | None = None


class Blocked(MoveError):
    """Nothing is held and nothing is wrong: try the same step later."""

    def __init__(self, message: str, culprit: object = None) -> None:
        super().__init__(message)
        self.culprit = culprit or message
        """Tells one blocker from another while its message changes."""


class LockedOut(Blocked):
    """A transaction was in the way. Others may have queued behind the mover, so it should not try again soon."""


def describe(error: Exception) -> str:
    """One line, without the detail and context in which PostgreSQL quotes users' rows."""
    primary = getattr(getattr(error, "diag", None), "message_primary", None)
    return " ".join(str(primary or error).split())
