"""Sizes beyond which input is refused. Each lies well above what any benchmark needs."""

from jaxeval.errors import InputError

MAX_AGENTS = 4096
MAX_MODES = 10_000
MAX_STEPS = 1000
MAX_ID_CHARACTERS = 256


def check_limit(count: int, limit: int, what: str) -> None:
    """Refuses `count` above `limit`. `what` reads as a plural, such as "modes in preds.npz"."""
    if count > limit:
        raise InputError(f"{count:,} {what}: the limit is {limit:,}")
