"""`mp.walkthrough`. In reading order:

record      runs the user's functions on the engine, and keeps each value and its gradient
narrate     chooses the rows to show, and lays the record out as tables
tables      writes tables as aligned text and as HTML
"""

from mpgraph.teaching.narrate import Walkthrough, walkthrough

__all__ = ["Walkthrough", "walkthrough"]
