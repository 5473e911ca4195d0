#!/bin/sh
# Usage: make_venv.sh FOLDER REQUIREMENTS
# Makes FOLDER a Python environment with those requirements, unless it is one already.
set -eu

folder=$1
requirements=$2
installed=$folder/installed-requirements.txt

if cmp -s "$requirements" "$installed" && [ -x "$folder/bin/python" ]; then exit 0; fi
echo "Installing $requirements into $folder"
python3 -m venv "$folder"
# Most of what these packages hold is never imported, so compiling it all would be wasted.
"$folder/bin/python" -m pip install --quiet --no-compile --requirement "$requirements"
cp "$requirements" "$installed"
