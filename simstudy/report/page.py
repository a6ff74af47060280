"""Self-contained HTML pages: their templates, styles and the plotting library, in one file."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from simstudy.numeric.kernel_cache import cache_folder
from simstudy.report.words import counted, listed, setting_text
from simstudy.store.atomic import StorageError, write_atomically
from simstudy.version import __version__

TEMPLATES = Path(__file__).with_name("templates")
_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.globals.update(
    asset=lambda name: Markup((TEMPLATES / name).read_text(encoding="utf-8")),
    **{function.__name__: function for function in (counted, listed, setting_text)},
)


def render(template: str, data: Any, **values: Any) -> str:
    """`data` reaches the page's script, and `values` its template."""
    # With no "<", no label can end the script element.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    values |= {"data": Markup(text), "library": Markup(_library()), "version": __version__}
    return _ENVIRONMENT.get_template(template).render(values)


def _library() -> str:
    """Vega, Vega-Lite and their embedding. Bundling them takes a second, so it is kept."""
    import vl_convert

    path = cache_folder() / f"vega-{vl_convert.__version__}.js"  # type: ignore[attr-defined]
    with suppress(OSError):
        return path.read_text(encoding="utf-8")
    bundle = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    with suppress(StorageError):
        write_atomically(path, bundle.encode())
    return bundle
