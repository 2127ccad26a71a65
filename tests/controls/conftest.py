import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import trustme

from tests.support import gateways


@pytest.fixture(scope="session")
def bank():
    """An authority that the service does not trust."""
    return trustme.CA()


@pytest.fixture
def start_nginx(tmp_path):
    if not gateways.NGINX:
        pytest.skip("nginx is not installed")
    with ExitStack() as stack:

        def start(certificate, directives):
            started = gateways.Nginx(Path(tempfile.mkdtemp(dir=tmp_path)), certificate, directives)
            stack.callback(started.stop)
            return started

        yield start


@pytest.fixture
def tokens(receiver):
    return gateways.TokenServer(receiver)
