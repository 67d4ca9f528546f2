"""Upper limits on the size of inputs, each far above any realistic use."""

from cograph.errors import InputError

MAX_VARIATES = 10_000
MAX_CLASSES = 1_000
MAX_STATES = 1_000
MAX_STATIC_FEATURES = 10_000
MAX_POINT_FEATURES = 10_000  # numbers on each point, over all its features
MAX_POINTS_PER_OBSERVATION = 100_000_000
MAX_COMPRESSION_RATIO = 200  # decompressed size over compressed size; tables seldom exceed 20


def check_limit(limit: int, count: int, description: str, advice: str) -> None:
    """Raise `InputError` if `count` exceeds `limit`. `description` names the counted items."""
    if count > limit:
        raise InputError(f"Found {count:,} {description}, and the limit is {limit:,}. {advice}")
