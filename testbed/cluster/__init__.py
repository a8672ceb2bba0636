"""Running cells on the workers of a Dask scheduler. Only `connect` imports Dask, which is an extra."""

from typing import TYPE_CHECKING

from testbed.errors import UsageError

if TYPE_CHECKING:
    from testbed.cluster.client import Cluster
    from testbed.progress import Progress


def connect(address: str, progress: "Progress") -> "Cluster":
    try:
        from testbed.cluster.client import Cluster
    except ImportError as error:
        raise UsageError(
            f"--cluster needs Dask distributed ({error}). Run `pip install 'powerloss-testbed[cluster]'`."
        ) from None
    return Cluster(address, progress)
