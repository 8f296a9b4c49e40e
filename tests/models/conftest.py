import pytest


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """These networks are tiny, and torch's threads crawl when tests run side by side."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
