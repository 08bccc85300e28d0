"""Rewriting the annotations of sensors, and nothing else."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from repairrl.spec.printing.editing import Patch, above, removing
from repairrl.spec.syntax.declarations import Module
from repairrl.spec.syntax.sensors import annotation, inputs, tags
from repairrl.spec.syntax.source import Comment, Source, span_of
from repairrl.variables import Sensor


def annotating(source: Source, module: Module, changes: Mapping[str, Sensor]) -> Iterator[Patch]:
    """Give some declarations other sensors. A new annotation takes the place of the first old one."""
    for declaration, comments in inputs(module, source):
        if declaration.name not in changes:
            continue
        wanted = annotation(changes[declaration.name])
        for comment in comments:
            if any(tags(comment)):
                text, wanted = retagged(comment, wanted), ""
                yield Patch(comment.start, comment.end, text) if text else _removing(source, comment)
        start = span_of(declaration).start
        if wanted and source.text[source.line_start(start) : start].strip():
            yield Patch(start, start, f"/* {wanted} */ ")
        elif wanted:
            yield above(source, declaration, [f"// {wanted}"])


def retagged(comment: Comment, wanted: str = "") -> str:
    """The comment with `wanted` for its sensor's annotations. Empty if it then says nothing."""
    text, found = comment.text, list(tags(comment))
    for tag in reversed(found):
        before, after = text[: tag.start - comment.start], text[tag.end - comment.start :]
        text = before + wanted + after if wanted and tag is found[0] else before.rstrip(" \t,") + after
    return text if not found or re.search(r"\w", text) else ""


def _removing(source: Source, comment: Comment) -> Patch:
    patch = removing(source, comment.start, comment.end)
    if patch != Patch(comment.start, comment.end):
        return patch
    if source.text[comment.end : source.line_end(comment.end)].strip():
        return Patch(
            comment.start, comment.end + (source.text[comment.end] == " "), " " * _glued(source, comment)
        )
    return Patch(len(source.text[: comment.start].rstrip(" \t")), comment.end)


def _glued(source: Source, comment: Comment) -> bool:
    """Whether the comment may be all that ends the word before it."""
    return re.fullmatch(r"\w", source.text[comment.start - 1]) is not None
