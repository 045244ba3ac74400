"""One encoder for each kind of column. To add a kind, write its class and list it here."""

from kernpress.data.encoders.base import ColumnEncoder, ColumnSummary
from kernpress.data.encoders.category import CategoryEncoder
from kernpress.data.encoders.date import DateEncoder
from kernpress.data.encoders.duration import DurationEncoder
from kernpress.data.encoders.identifier import IdentifierEncoder
from kernpress.data.encoders.number import NumberEncoder
from kernpress.data.encoders.text import TextCategoryEncoder, TextEncoder

# The first that accepts a column encodes it. Dates and durations come before numbers, which would
# take "Mar" or "days" for a unit. The last accepts every column.
ENCODER_TYPES: tuple[type[ColumnEncoder], ...] = (
    DateEncoder,
    DurationEncoder,
    NumberEncoder,
    IdentifierEncoder,
    CategoryEncoder,
)
# These replace the last two in the columns that `text_features` selects.
TEXT_ENCODER_TYPES: tuple[type[ColumnEncoder], ...] = (TextEncoder, TextCategoryEncoder)


def create_encoder(summary: ColumnSummary) -> ColumnEncoder:
    """Detect a training column's kind, and return its fitted encoder."""
    return next(filter(None, (encoder_type.detect(summary) for encoder_type in ENCODER_TYPES)))
