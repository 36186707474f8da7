"""An entry point's signature and doc comment, as Python shows them."""

import inspect
import keyword
import re
from collections.abc import Sequence


class FutharkType(str):
    """An annotation that prints as it is written."""

    def __repr__(self) -> str:
        return str(self)


def python_name(name: str) -> str:
    """A prime becomes an underscore, and a keyword gets one at its end."""
    name = name.replace("'", "_")
    return name + "_" if keyword.iskeyword(name) else name


def signature(params: Sequence[tuple[str, str, bool]], results: Sequence[str]) -> inspect.Signature:
    """A parameter that is a pattern, or has no name of its own, is called after its position."""
    parameters: dict[str, inspect.Parameter] = {}
    for number, (name, type_name, is_consumed) in enumerate(params):
        name = python_name(name)
        if not name.isidentifier() or name == "_":
            name = f"arg{number}"
        while name in parameters:
            name += "_"
        annotation = FutharkType("*" * is_consumed + type_name)
        parameters[name] = inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation)
    result = FutharkType(results[0] if len(results) == 1 else f"({', '.join(results)})")
    return inspect.Signature(list(parameters.values()), return_annotation=result)


def doc_comments(source: str) -> dict[str, str]:
    """Those of a source's definitions. Only the newest releases of Futhark put them into the IR."""
    documented = r"^-- \|(.*\n(?:--.*\n)*)(?:\s*#\[.*\]\s*)*\s*(?:entry|def|let)\s+([\w']+)"
    found = re.findall(documented, source, re.MULTILINE)
    return {name: re.sub(r"^-- ?", "", comment, flags=re.MULTILINE).strip() for comment, name in found}
