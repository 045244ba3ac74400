"""Numbers as bit strings, whose length a bound or a file can count."""
