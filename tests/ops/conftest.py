import pytest


@pytest.fixture(params=["sm_80", "sm_90a"])
def target(request):
    return request.param
