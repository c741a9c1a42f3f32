import pytest

import hpc_lcc as lcc


@pytest.fixture(scope="session")
def cluster():
    """Ten workers shared by all tests, because starting ranks takes seconds. Never kill one of them."""
    with lcc.Cluster(workers=10) as shared:
        yield shared
