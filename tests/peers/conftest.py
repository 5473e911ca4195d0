import sys

import pytest

from programs import LLAMA_BUILDS, LLAMA_SOURCE
from tiny_models import make_tiny_model

# The `gguf` package as the pinned llama.cpp has it, which knows more types than its last release.
sys.path.insert(0, str(LLAMA_SOURCE / "gguf-py"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A Llama whose rows every block type fits."""
    return make_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(params=LLAMA_BUILDS)
def llama_build(request):
    if not LLAMA_BUILDS[request.param]:
        pytest.skip("the old llama.cpp is installed with micromamba, which is missing")
    return request.param
