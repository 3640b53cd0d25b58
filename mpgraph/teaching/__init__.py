"""`mp.walkthrough`. In reading order:

walk        the function, and the object that it returns
record      runs the user's code on the engine, and keeps each value and its gradient
formula     how a value on the edges was computed, as a line of text
narrate     chooses the rows to show, and lays a round out as tables
tables      writes tables as aligned text and as HTML
steps       what the page shows at each step, and for each node
page        draws the graph, and joins page.html, page.css and page.js
layout      where nodes stand and edges run, here and in `mp.plot`
"""

from mpgraph.teaching.walk import Walkthrough, walkthrough

__all__ = ["Walkthrough", "walkthrough"]
