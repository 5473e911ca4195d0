"""Runs clang-tidy on a CMake build's sources: tidy.py BUILD [FILE_OR_FOLDER...].

clang-tidy spends nearly all of its time in library headers, so the files of a folder go through it
as one translation unit. The build compiles them that way too, so a name that is private to
one file must not be defined again in its folder.
"""

import json
import os
import platform
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("examples", "python", "src", "tests")
# A *.simd.cpp file is built for every instruction set, and checked for one.
ISA = "avx512" if platform.machine() == "x86_64" else "neon"


def select_commands(build: Path, wanted: list[Path]) -> list[dict[str, str]]:
    return [
        entry
        for entry in json.loads((build / "compile_commands.json").read_text())
        if any(Path(entry["file"]).resolve().is_relative_to(path) for path in wanted)
        and (not entry["file"].endswith(".simd.cpp") or f"BITMILL_ISA={ISA}" in entry["command"])
    ]


def group_files(commands: list[dict[str, str]]) -> list[list[str]]:
    """Files of one folder and kind are compiled with the same options."""
    groups = defaultdict(list)
    for entry in commands:
        path = Path(entry["file"])
        groups[path.parent, *path.suffixes].append(entry["file"])
    return sorted(groups.values(), key=len, reverse=True)


def find_faults(database: Path, files: list[str]) -> str:
    command = ["clang-tidy-22", "--quiet", "-p", str(database), files[-1]]
    command += [f"--extra-arg=-include{file}" for file in files[:-1]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if result.returncode == 0 else f"{result.stdout}{result.stderr}\n"


def main() -> None:
    build = Path(sys.argv[1])
    wanted = [Path(name).resolve() for name in sys.argv[2:]] or [ROOT / name for name in FOLDERS]
    commands = select_commands(build, wanted)
    if not commands:
        sys.exit(f"{build} compiles none of these files")
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(commands))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults = "".join(
            pool.map(lambda files: find_faults(database, files), group_files(commands))
        )
    if faults:
        sys.exit(faults)
    print(f"clang-tidy found nothing in {len(commands)} files")


if __name__ == "__main__":
    main()
