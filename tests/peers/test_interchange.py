"""The forms of file that bitmill and llama.cpp's tools hand to each other."""

import gguf
import numpy as np
import pytest

from programs import CALIBRATION_TEXT, bitmill, bitmill_json, llama, llama_scores, our_scores
from tiny_models import save_model


def weights(path):
    return {tensor.name: tensor.data.tobytes() for tensor in gguf.GGUFReader(path).tensors}


def test_each_expert_has_the_importance_that_llama_imatrix_finds(tmp_path):
    save_model(tmp_path / "model", "mixtral", num_key_value_heads=2, num_local_experts=4)
    model, ours, theirs = (tmp_path / f"{name}.gguf" for name in ("model", "ours", "theirs"))
    bitmill("convert", tmp_path / "model", "-o", model, "--to", "F32")
    text = ["-m", model, "-f", CALIBRATION_TEXT, "-c", 128, "--chunks", 8, "--no-ppl"]
    bitmill("llama-imatrix", *text, "-o", ours)
    llama("imatrix", *text, "-o", theirs)
    found = {tensor.name: tensor.data for tensor in gguf.GGUFReader(ours).tensors}
    endings = ("_exps.weight.in_sum2", "_exps.weight.counts")
    stacks = [tensor for tensor in gguf.GGUFReader(theirs).tensors if tensor.name.endswith(endings)]
    assert len(stacks) == 2 * 3 * 2
    for tensor in stacks:
        # On our 8-bit copy, a token that is torn between two experts may go the other way.
        assert np.abs(found[tensor.name] - tensor.data).sum() < 0.08 * tensor.data.sum()

    def kl(*options):
        path = tmp_path / "out.gguf"
        return bitmill_json("quantize", model, "-o", path, "--force", *options)["kl"]

    assert kl("--tokens", 2048) < kl("--method", "rtn")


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


def with_more_tensors(source, path, tensors):
    """The copy claims an architecture that has Llama's keys, and that only llama.cpp can run."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, "xverse")
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key.replace("llama.", "xverse."), field.contents(), *field.types)
    for name, values in ({tensor.name: tensor.data for tensor in reader.tensors} | tensors).items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def types(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


def test_tables_are_copied_as_llama_quantize_copies_them(tiny, tmp_path):
    # As F32, a negative integer would be a NaN.
    values = np.arange(-111, 111).reshape(6, 37)
    tables = {f"table.{kind}": values.astype(kind) for kind in ("i1", "i2", "i8", "f8")}
    tables["blk.0.ffn_gate_tid2eid.weight"] = values.astype("i4")
    source = with_more_tensors(tiny.gguf, tmp_path / "source.gguf", tables)
    listed = bitmill_json("inspect", source)["tensors"]
    assert {tensor["name"]: tensor["type"] for tensor in listed} == types(source)

    copies = [tmp_path / f"{maker}.gguf" for maker in ("stock", "quantized", "converted")]
    llama("quantize", source, copies[0], "Q4_0")
    bitmill("quantize", source, "-o", copies[1], "--to", "Q4_0", "--effort", "none")
    bitmill("convert", source, "-o", copies[2], "--to", "F16")
    for path in copies:
        for name, table in tables.items():
            assert (types(path)[name], weights(path)[name]) == (
                types(source)[name],
                table.tobytes(),
            )


def test_we_spare_the_matrices_that_llama_quantize_spares(tiny, tmp_path):
    stems = ["a.gen.wav.quant.0", "a.conv1d.0", "mm.a.conv1d.0", "v.position_embd", "hc_head"]
    stems += ["position_embd", "rel_position_embd", "token_types", "v.token_types", "a.conv_dw"]
    matrices = {f"{stem}.weight": np.ones((2, 32), "f4") for stem in stems}
    source = with_more_tensors(tiny.gguf, tmp_path / "source.gguf", matrices)
    llama("quantize", source, tmp_path / "stock.gguf", "Q8_0")
    bitmill("llama-quantize", source, tmp_path / "ours.gguf", "Q8_0")
    assert types(tmp_path / "ours.gguf") == types(tmp_path / "stock.gguf")
