import pytest
import tensorshard
from harness import model


@pytest.fixture(scope="module")
def llm():
    with tensorshard.LLM(model(), threads=1) as loaded:
        yield loaded
