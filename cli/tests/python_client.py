"""Runs the first test case of each Futhark program on `syncut server`, through PyPI's futhark-server."""

import re
import sys
from pathlib import Path

import futhark_data  # type: ignore[import-untyped]
import numpy
from futhark_server import Server  # type: ignore[import-untyped]


def check(source: Path) -> None:
    case = re.search(r"^-- input \{(.*?)\} output \{(.*?)\}", source.read_text(), re.MULTILINE)
    if not case:
        sys.exit(f"{source} has no test case")
    arguments, expected = (list(futhark_data.loads(text)) for text in case.groups())
    inputs = [f"in{number}" for number in range(len(arguments))]
    outputs = [f"out{number}" for number in range(len(expected))]
    with Server("syncut", "server", str(source)) as server:
        for name, argument in zip(inputs, arguments, strict=True):
            server.put_value(name, argument)
        server.cmd_call("main", *outputs, *inputs)
        for name, wanted in zip(outputs, expected, strict=True):
            found = server.get_value(name)
            if wanted.dtype.kind == "f":
                numpy.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-12, strict=True)
            else:
                numpy.testing.assert_array_equal(found, wanted, strict=True)
    print(f"{source.stem}: right")


if __name__ == "__main__":
    for path in sys.argv[1:]:
        check(Path(path))
