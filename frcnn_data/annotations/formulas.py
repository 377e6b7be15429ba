"""Text that a spreadsheet would run as a formula is written after an apostrophe, which reading takes off again."""

import re

# Also text that already starts with apostrophes, so that it comes back as it was.
FORMULA = r"[\s']*[=+\-@＝＋－＠]"


def guarded(text: str) -> str:
    return f"'{text}" if re.match(FORMULA, text) else text
