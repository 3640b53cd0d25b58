"""A Markdown extension for the site: formulas, notebook links and live walkthroughs."""

import html
import re

from latex2mathml.converter import convert
from lessons import LESSONS, MADE, WALKTHROUGH
from markdown import Extension, Markdown
from markdown.postprocessors import Postprocessor
from markdown.preprocessors import Preprocessor

# How pymdownx.arithmatex marks a formula: \(...\) in a span, or \[...\] in a div.
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)


class Lesson(Preprocessor):
    """Puts a link to a lesson's notebook under its title, and its walkthroughs in their places."""

    def run(self, lines: list[str]) -> list[str]:
        title = re.match(r"# (\d+)\. ", lines[0])
        if not title:
            return lines
        name = LESSONS[int(title[1]) - 1].with_suffix(".ipynb").name
        link = f'[Download the notebook]({MADE.name}/{name}){{ .md-button download="{name}" }}'
        text = "\n".join([lines[0], "", link, *lines[1:]])
        return WALKTHROUGH.sub(self.walkthrough, text).split("\n")

    def walkthrough(self, marker: re.Match[str]) -> str:
        widget = (MADE / marker[1]).read_text("utf-8")
        return self.md.htmlStash.store(f"<div>{widget}</div>") + "\n"


class Formulas(Postprocessor):
    """Turns LaTeX into MathML, which browsers typeset without a script."""

    def run(self, text: str) -> str:
        return FORMULA.sub(self.typeset, text)

    def typeset(self, formula: re.Match[str]) -> str:
        tag, latex = formula.groups()
        mathml = convert(html.unescape(latex), display="block" if tag == "div" else "inline")
        return f'<{tag} class="formula">{mathml}</{tag}>'


class Site(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.preprocessors.register(Lesson(md), "lesson", 28)  # Before code blocks are taken out.
        md.postprocessors.register(Formulas(md), "formulas", 0)
