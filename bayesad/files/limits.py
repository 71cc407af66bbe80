"""The largest input that is accepted. Each limit lies well above real use, and is checked before the work it guards."""

from bayesad.errors import InputError

MAX_COLUMNS = 5_000
MAX_TESTS = 3_000
MAX_LEVELS = 10_000
MAX_CONTEXT_LEVELS = 300
MAX_CELL_LENGTH = 100_000
MAX_BYTES = 2 * 1024**3
MAX_CELLS = 500_000_000


def require_columns_within_limit(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"The table has {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep fewer, or transpose the table if each column is one case."
        )


def require_size_within_limit(unpacked_bytes: int, cells: int = 0) -> None:
    if unpacked_bytes > MAX_BYTES or cells > MAX_CELLS:
        raise InputError(
            f"The file unpacks to more than the limit of {MAX_BYTES / 1024**3:g} GiB or {MAX_CELLS:,} cells. "
            "Split it: fit a model on one part with `bayesad fit`, and score each part with `bayesad detect --model`."
        )
