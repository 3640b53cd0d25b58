"""`log`, which prints each message to standard error with its level, time and place."""

import logging

_handler = logging.StreamHandler()
_handler.setFormatter(
    logging.Formatter("[{levelname}] {asctime} [{filename}:{lineno}]: {message}", style="{")
)

# A name of its own, so that these settings reach no other logger.
log = logging.getLogger(__name__)
log.addHandler(_handler)
log.setLevel(logging.DEBUG)
log.propagate = False
