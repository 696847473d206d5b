"""Sizes past which a log or a request is refused."""

MAX_SLATE = 1_000
MAX_CANDIDATES = 1_000_000
MAX_ID_LENGTH = 2_048
MAX_FEATURES = 1_024
"""Named features of a user, or of an item."""
MAX_WIDTH = 8_192
"""Numbers that describe a user, or an item, with vectors and small categories spread out."""
MAX_ROW_BYTES = 64 * 2**20
"""A line of a text log, or a line given to `slatewise recommend`."""
LARGEST = 1e38
"""A feature must fit a 32-bit float."""
MAX_TOKENS = 200_000
"""Ids and categories with a learned vector of their own. Rarer ones go by their features."""
