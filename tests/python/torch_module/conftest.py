import logging

import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    logging.disable(logging.DEBUG)  # Under pytest, torch's tracer would log each of its steps.
    yield
    logging.disable(logging.NOTSET)
    torch.set_num_threads(threads)
