#!/bin/sh
# usage: install.sh [FOLDER]
set -eu
folder=${1:-$HOME/.local/bin}
mkdir -p "$folder"
install target/release/trainer target/release/trainer-torch "$folder"
echo "Installed $folder/trainer. Its torch engine loads libtorch from $LIBTORCH, so keep that folder."
case ":$PATH:" in *":$folder:"*) ;; *) echo "Add $folder to your PATH." ;; esac
