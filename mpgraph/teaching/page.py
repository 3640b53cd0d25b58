"""The interactive walkthrough: its drawings and steps as JSON, for page.js to show."""

import json
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from mpgraph.teaching import layout
from mpgraph.teaching.narrate import Story, parameter_table
from mpgraph.teaching.record import Recording, Value
from mpgraph.teaching.steps import Place, Steps
from mpgraph.teaching.tables import Table

IN_DRAWING = 40, 200  # Up to this many nodes and edges, the whole graph is drawn.
MOST_INBOXES = 12  # Of a larger graph.
MOST_ROUNDS = 16
GOOD_INBOX = 4  # The page opens at a node with about this many edges.
RADIUS = 16  # A node's, in the drawing's pixels.
MARGIN = np.array([62, 42])  # Room for the tags.


def content(
    stories: Sequence[Story],
    is_chosen: bool,
    positions: Any,
    output: list[Value],
    recording: Recording,
) -> dict[str, Any]:
    """A drawing for each round, and the steps in the order in which they happen."""
    drawings, forward = [], []
    backward: list[dict[str, Any]] = []
    for i, told in enumerate(stories[:MOST_ROUNDS]):
        story = Story(told.record, None, IN_DRAWING)
        if not story.is_small:
            story = Story(told.record, told.nodes[:MOST_INBOXES], IN_DRAWING)
        steps = Steps(story, i, output if told is stories[-1] else [])
        by_size = story.nodes[abs(story.degree[story.nodes] - GOOD_INBOX).argsort(kind="stable")]
        first = told.nodes if is_chosen else by_size
        remarks = story.remarks()
        if len(stories) > MOST_ROUNDS:
            remarks.append(f"The first {MOST_ROUNDS} rounds are drawn; the tables have them all.")
        drawings.append(
            drawing(story, steps.places, positions)
            | {"first": steps.place_of(story.record.end, first[0]) if len(first) else 0}
            | {"remarks": " ".join(remarks)}
        )
        forward += steps.forward()
        if recording.tracked:
            backward[:0] = steps.backward()
    if recording.parameters:
        backward.append(Steps.parameters(parameter_table(recording.parameters)))
    return {"drawings": drawings, "steps": forward + backward}


def drawing(story: Story, places: list[Place], positions: Any) -> dict[str, Any]:
    """The nodes' centres and the edges' curves, in pixels, with y running down."""
    if not places:
        return {"box": [0, 0, 1, 1], "nodes": [], "edges": []}
    number = {(end, place.id): i for i, place in enumerate(places) for end in place.ends}
    ends = [[number[end, v] for v in ids[story.edges]] for end, ids in story.topology.ids.items()]
    edges = np.array(ends, int).T
    if positions is None or list(story.topology.num_nodes.values()) != [len(positions)] * 2:
        points = layout.place(edges, len(places))
    else:
        points = positions[[place.id for place in places]]
    points = points * (1, -1) * RADIUS / (0.85 * layout.node_radius(edges, points))
    curves = layout.route(edges, points, RADIUS + 2)
    middles, sides = layout.along(curves, 0.45), layout.free_sides(edges, points, curves)
    marks = np.concatenate([points, middles])
    low, high = marks.min(axis=0) - MARGIN, marks.max(axis=0) + MARGIN
    return {
        "box": short([*low, *(high - low)]),
        "nodes": [
            {"name": place.name, "at": short(point), "side": short(side)}
            for place, point, side in zip(places, points, sides)
        ],
        "edges": [
            {"ends": pair, "curve": short(curve), "at": short(middle)}
            for pair, curve, middle in zip(edges.tolist(), curves, middles)
        ],
    }


def short(numbers: Any) -> list[Any]:
    return np.round(numbers, 1).tolist()


def html(intro: list[str], content: Any, remarks: list[str], tables: list[Table]) -> str:
    """One element that holds everything. Where scripts do not run, it shows the tables."""
    # With "<" escaped, no name can end the script element that holds the JSON.
    data = json.dumps(content, separators=(",", ":")).replace("<", r"\u003c")
    return Template(part(".html")).substitute(
        intro=escape(" ".join(intro)),
        remarks=escape(" ".join(remarks)),
        tables="".join(table.html() for table in tables),
        data=data,
        style=part(".css"),
        script=part(".js"),
    )


def part(suffix: str) -> str:
    return Path(__file__).with_suffix(suffix).read_text("utf-8")


def document(body: str) -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Message passing, step by step</title>
<body style="max-width: 72rem; margin: 0 auto; padding: 0 0.5rem">
{body}
</body>
</html>
"""
