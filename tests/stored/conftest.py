from reports.conftest import cli  # noqa: F401
