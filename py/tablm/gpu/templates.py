"""The .wgsl files, which are Jinja templates."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tablm.gpu.preprocessing import instance, unrolled

if TYPE_CHECKING:
    import jinja2


def folder() -> Path:
    """Inside the package in a wheel, and at the root in a checkout."""
    package = Path(__file__).parents[1]
    packed = package / "shaders"
    return packed if packed.is_dir() else package.parents[1] / "shaders"


@functools.cache
def environment() -> "jinja2.Environment":
    import jinja2  # late, to keep `import tablm` quick

    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder()),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    jinja.globals["ceil_div"] = lambda count, size: -(-count // size)
    jinja.filters["instance"] = instance
    return jinja


def render(name: str, variables: dict[str, Any]) -> str:
    return unrolled(environment().get_template(f"{name}.wgsl").render(variables))


def exported(name: str, variable: str) -> Any:
    """The value that a template gives to `variable` at its top level."""
    return getattr(environment().get_template(f"{name}.wgsl").module, variable)
