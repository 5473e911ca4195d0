"""The forms of file that bitmill and llama.cpp's tools hand to each other."""

import gguf
import pytest

from programs import CALIBRATION_TEXT, bitmill, llama, llama_scores, our_scores


def weights(path):
    return {tensor.name: tensor.data.tobytes() for tensor in gguf.GGUFReader(path).tensors}


def test_llama_quantize_uses_our_legacy_imatrix(tiny, tmp_path):
    bitmill("imatrix", tiny.gguf, "-o", tmp_path / "legacy.dat", "--tokens", 256)
    for name, imatrix in {"legacy": tmp_path / "legacy.dat", "current": tiny.imatrix}.items():
        llama("quantize", "--imatrix", imatrix, tiny.gguf, tmp_path / f"{name}.gguf", "Q4_K_S")
    assert weights(tmp_path / "legacy.gguf") == weights(tmp_path / "current.gguf")


def test_we_use_its_legacy_imatrix(tiny, tmp_path):
    for form in ("dat", "gguf"):
        imatrix = tmp_path / f"imatrix.{form}"
        options = ["-f", CALIBRATION_TEXT, "-c", 128, "--chunks", 2, "--output-format", form]
        llama("imatrix", "-m", tiny.gguf, "-o", imatrix, *options)
        bitmill("quantize", tiny.gguf, "-o", tmp_path / f"{form}.gguf", "--imatrix", imatrix)
    assert weights(tmp_path / "dat.gguf") == weights(tmp_path / "gguf.gguf")


def test_llama_cpp_loads_our_split(tiny, llama_build, tmp_path):
    bitmill("convert", tiny.gguf, "-o", tmp_path / "a.gguf", "--to", "F32", "--split-size", "1MB")
    first, *others = sorted(tmp_path.iterdir())
    assert others
    expected = pytest.approx(our_scores(tiny.gguf, 128, 2)["perplexity"], rel=0.002)
    assert llama_scores(first, 128, 2, build=llama_build)["perplexity"] == expected


def test_we_read_its_split(tiny, tmp_path):
    llama("gguf-split", "--split-max-tensors", 8, tiny.gguf, tmp_path / "a")
    first, *others = sorted(tmp_path.iterdir())
    assert others
    bitmill("convert", first, "-o", tmp_path / "whole.gguf", "--to", "F32")
    assert weights(tmp_path / "whole.gguf") == weights(tiny.gguf)
