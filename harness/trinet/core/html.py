"""Pages with no script and nothing to fetch."""

from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from trinet.core.text import printable, quoted


def render(package: str, template: str, **values: Any) -> str:
    """Fill a package's template that extends `base.html`. Every value is escaped."""
    pages = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("trinet.core")]),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value), keep="\n\t"),
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["count"] = "{:,.0f}".format
    pages.filters["quoted"] = quoted
    return pages.get_template(template).render(values)
