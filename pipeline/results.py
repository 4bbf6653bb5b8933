"""Define the base class of every command's result, and collect a command's warnings."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, is_dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# The exit code of a command that did its work, and found the outcome not good enough.
REFUSED = 3
MOST_ROWS_SHOWN = 40


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of a command. Its fields are the keys that `--json` prints."""

    # Each warning that the command logged.
    warnings: list[str] = field(default_factory=list)

    def to_pandas(self) -> "pd.DataFrame":
        """Return a row of figures for each label, or one row of the overall figures if there are none by label."""
        import pandas as pd

        return self._by_label() if getattr(self, "labels", None) else pd.DataFrame([self._figures()])

    def _figures(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if isinstance(value, str | int | float)}

    def _by_label(self) -> "pd.DataFrame":
        import pandas as pd

        labels = getattr(self, "labels", {})
        rows = [asdict(each) if is_dataclass(each) else {"documents": each} for each in labels.values()]  # type: ignore[arg-type]
        frame = pd.DataFrame(rows, index=pd.Index(list(labels), name="label"))
        thresholds = getattr(self, "thresholds", None)
        return frame.assign(threshold=pd.Series(thresholds)) if thresholds else frame

    def _repr_html_(self) -> str:
        """Show the result in a notebook. pandas escapes the text."""
        import pandas as pd

        figures = self._figures() | {f"warning {number}": text for number, text in enumerate(self.warnings, 1)}
        tables = [pd.Series(figures, name=type(self).__name__, dtype=object).to_frame(), self._by_label()]
        return "".join(table.to_html(max_rows=MOST_ROWS_SHOWN) for table in tables if len(table))


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Collect the warnings that this thread logs in the block, and show each of them only once."""
    warnings: list[str] = []
    thread = threading.get_ident()

    # A filter, since a handler would stop Python from printing warnings where no logging is set up.
    def collect(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING or record.thread != thread:
            return True
        is_new = record.getMessage() not in warnings
        if is_new:
            warnings.append(record.getMessage())
        return is_new

    logger = logging.getLogger("tars")
    logger.addFilter(collect)
    try:
        yield warnings
    finally:
        logger.removeFilter(collect)
