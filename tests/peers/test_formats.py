"""Dequantization against the `gguf` package, bit for bit, for every type that bitmill lists."""

import gguf
import numpy as np
import pytest

from programs import LLAMA_SOURCE, bitmill


def listed_types():
    """The program names its types when it is asked for one that it lacks."""
    model = LLAMA_SOURCE / "models" / "ggml-vocab-llama-spm.gguf"
    refusal = bitmill("quantize", model, "--tensor-type", "ffn=?", "--dry-run", status=1)
    names = refusal.stderr.partition("the types are")[2].split()
    assert "Q4_K" in names, refusal.stderr
    return [gguf.GGMLQuantizationType[name] for name in names]


pytestmark = pytest.mark.parametrize("kind", listed_types(), ids=lambda kind: kind.name)


def assert_same_values(path):
    decoded = path.with_name("decoded.gguf")
    bitmill("convert", path, "-o", decoded, "--to", "F32")
    ours = {tensor.name: tensor.data for tensor in gguf.GGUFReader(decoded).tensors}
    for tensor in gguf.GGUFReader(path).tensors:
        theirs = gguf.dequantize(tensor.data, tensor.tensor_type)
        np.testing.assert_array_equal(ours[tensor.name], theirs, tensor.name)
        np.testing.assert_array_equal(np.signbit(ours[tensor.name]), np.signbit(theirs), "zeros")


def random_rows(kind, rows=64, columns=1024):
    """Any pattern of bits that stands for finite values."""
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    count = rows * columns // block_size
    blocks = np.random.default_rng(0).integers(0, 256, (4 * count, block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)
    return blocks[finite][:count].reshape(rows, -1)


def test_random_blocks(kind, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "random.gguf", "blocks")
    writer.add_tensor("blk.0.ffn_up.weight", random_rows(kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_same_values(tmp_path / "random.gguf")


def test_blocks_that_we_wrote(kind, tiny, tmp_path):
    path = tmp_path / "quantized.gguf"
    options = ["--tensor-type", f"ffn_down={kind.name}", "--imatrix", tiny.imatrix, "--no-check"]
    bitmill("quantize", tiny.gguf, "-o", path, "--to", "Q8_0", *options)
    assert kind in {tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}
    assert_same_values(path)
