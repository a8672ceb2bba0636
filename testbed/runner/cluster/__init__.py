"""Running cells on the workers of a Dask scheduler. Only `connect` imports Dask, which is an extra."""

from typing import TYPE_CHECKING

from testbed.base import optional_parts
from testbed.errors import UsageError

if TYPE_CHECKING:
    from testbed.base.cancellation import Cancellation
    from testbed.base.progress import Progress
    from testbed.runner.cluster.client import Cluster


def connect(address: str, cancellation: "Cancellation", progress: "Progress") -> "Cluster":
    optional_parts.ask_for("cluster")
    try:
        from testbed.runner.cluster.client import Cluster
    except ImportError as error:
        raise UsageError(
            f"--cluster needs Dask distributed ({error}). Run `pip install 'powerloss-testbed[cluster]'`."
        ) from None
    return Cluster(address, cancellation, progress)
