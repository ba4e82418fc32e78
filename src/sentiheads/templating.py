"""HTML from the templates beside this file. Every value is escaped."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True, undefined=StrictUndefined
)
_TEMPLATES.filters["percent"] = lambda share: "-" if share is None else f"{share:.1%}"


def render_page(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def format_inline_code(text: object) -> str:
    """A Markdown code span that stays text, also in a table's cell."""
    line = " ".join(str(text).split()).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence}{line}{fence}" if len(fence) == 1 else f"{fence} {line} {fence}"
