"""Measures EXL3 at three bits beside llama-quantize's files of about that size.

Usage: scripts/peers.sh sh -c '"$PEER_PYTHON" bench/trellis.py --calibration FILE --prose FILE'

EXL3 leaves the embedding in 16 bits, so the GGUF files do too.
"""

from pathlib import Path

from harness import MODELS, Stock, Table, Tools, make_parser, model_folder, python_source

PRESETS = ("IQ2_M", "Q2_K", "IQ3_XXS", "IQ3_XS")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", choices=MODELS, default="gpt2")
    parser.add_argument("--calibration", type=Path, required=True, help="for llama-imatrix")
    parser.add_argument("--prose", type=Path, required=True, help="WikiText-2's wiki.test.raw")
    options = parser.parse_args()

    tools = Tools(options)
    stock = Stock(tools, options.model, options.calibration, float_embedding=True)
    source = model_folder(options.model)
    paths = {"EXL3 --bpw 3": tools.work / f"{options.model}-EXL3"}
    [ours] = paths.values()
    if not ours.exists():
        done = tools.bitmill("quantize", source, "-o", ours, "--to", "EXL3", "--bpw", 3)
        print(f"EXL3 took {done.seconds:.0f} s.")
    for preset in PRESETS:
        paths[preset] = stock.path(preset)
        if not paths[preset].exists():
            stock.quantize(preset)
    prose, code = (
        tools.scores(list(paths.values()), source, text, chunks)
        for text, chunks in ((options.prose, 12), (python_source(tools.work), 8))
    )
    Table(MODELS[options.model], ["", "Size", "KL, prose", "KL, code"])
    for name, *scores in zip(paths, prose, code, strict=True):
        Table.row(name, f"{scores[0]['bytes'] / 1e6:.1f} MB", *(f"{s['kl']:.4f}" for s in scores))


if __name__ == "__main__":
    main()
