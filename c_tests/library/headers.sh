#!/usr/bin/env bash
# usage: headers.sh INCLUDE_DIR CC CXX
# Compiles each public header alone, and twice over to try its include guard.
set -euo pipefail

include=$1

# compile HEADER COMPILER LANGUAGE STANDARD
compile() {
    echo "$1 as $4"
    printf '#include <%s>\n' "$1" "$1" |
        "$2" -x "$3" -std="$4" -Wall -Wextra -Werror -fsyntax-only -I "$include" -
}

headers=$(find "$include" -type f -printf '%P\n' | sort)
if [[ -z $headers ]]; then
    echo "$include has no headers"
    exit 1
fi
while read -r header; do
    [[ $header == *.hpp ]] || compile "$header" "$2" c c11
    compile "$header" "$3" c++ c++17
done <<<"$headers"
