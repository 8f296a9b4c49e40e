import pytest

from tests.backtest.helpers import Side


@pytest.fixture(params=[1, -1], ids=["long", "short"])
def side(request):
    return Side(request.param)
