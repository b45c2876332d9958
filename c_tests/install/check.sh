#!/usr/bin/env bash
# usage: CC=... CXX=... check.sh CMAKE LIBDIR VERSION
# Installs, moves the prefix, and builds and runs the examples against it outside the tree.
# The commands are those of docs/c-api.md.
set -euo pipefail
source "$(dirname "$0")/../../scripts/env.sh"
cmake=$1 libdir=$2 version=$3

ensure_pkg_config
unset DESTDIR LD_LIBRARY_PATH RAWBUF_BACKEND
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$ROOT"/c_tests/install/consumer/CMakeLists.txt "$ROOT"/examples/{range_copy.c,custom_factory.cc} .

# sample TEXT: prints the page's block that has this text.
sample() {
    awk -v text="$1" '
        /^```/ { if (inside && index(block, text)) found = block; inside = !inside; block = ""; next }
        { block = block $0 "\n" }
        END { printf "%s", found; exit found == "" }' "$ROOT/docs/c-api.md"
}

sample "cmake --install" | sed "s|target/install|$work/cmake|; s|\$HOME/.local|$work/installed|" >install.sh
(cd "$ROOT" && PATH=${cmake%/*}:$PATH bash -e "$work/install.sh")
! grep -rqIF -e --workspace cmake || die "BUILD_TESTING=OFF builds more than the library"
mv installed moved
! grep -rIF "$ROOT/" moved || die "the installed files point into the source tree"

# run_installed PROGRAM
run_installed() {
    [[ $(ldd "$1") == *"librawbuf.so => $work/moved/"* ]] || die "$1 does not load the installed library"
    "$1"
}

say "find_package"
sample find_package >sample.cmake
"$cmake" -S . -B build -DCMAKE_PREFIX_PATH="$work/moved" -Dversion="$version" --log-level=WARNING
"$cmake" --build build
run_installed build/my_program
run_installed build/custom_factory

say "add_subdirectory, in a project that has only C"
mkdir only_c
cat >only_c/CMakeLists.txt <<EOF
cmake_minimum_required(VERSION 3.20)
project(only_c LANGUAGES C)
add_subdirectory("$ROOT" rawbuf)
add_executable(my_program ../range_copy.c)
target_link_libraries(my_program PRIVATE rawbuf::rawbuf)
EOF
"$cmake" -S only_c -B only_c/build --log-level=WARNING

say "pkg-config"
export PKG_CONFIG_PATH=$work/moved/$libdir/pkgconfig
pkg-config --exact-version="$version" rawbuf || die "pkg-config does not find rawbuf $version"
ln -s "$ROOT/examples" .
sample "pkg-config --cflags" | bash -e
run_installed ./a.out
