"""A script that runs the host's pip, but has it choose packages as the guest's pip would.

Its first argument is the guest's environment markers, as JSON; the rest are pip's. pip has options for another
Python's wheels, but it judges markers by the Python that runs it, and with those options it refuses source
distributions. uv has neither limit, but reads none of the user's pip configuration.

The tools that build a source distribution run on the host. pip gets them in another process, left as it is.
"""

import json
import runpy
import sys
from typing import Any


def main() -> None:
    from pip._internal.cli import cmdoptions
    from pip._internal.cli.req_command import RequirementCommand
    from pip._vendor.packaging.markers import Marker

    guest, evaluate = json.loads(sys.argv.pop(1)), Marker.evaluate
    make_resolver = RequirementCommand.make_resolver

    def evaluate_for_guest(marker: Marker, environment: Any = None, *more: Any, **options: Any) -> bool:
        return evaluate(marker, {**(environment or {}), **guest}, *more, **options)

    def resolve_for_guest(**settings: Any) -> Any:
        """An older `pip install` holds a package's Requires-Python against the host's, whatever its options."""
        settings["py_version_info"] = settings["options"].python_version
        return make_resolver(**settings)

    def allow_source_distributions(*_: Any, **__: Any) -> None:
        """`pip_packages` checks what was built from them."""

    Marker.evaluate = evaluate_for_guest  # type: ignore[assignment, method-assign]
    RequirementCommand.make_resolver = staticmethod(resolve_for_guest)  # type: ignore[assignment, method-assign]
    cmdoptions.check_dist_restriction = allow_source_distributions
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
