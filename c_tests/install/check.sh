#!/usr/bin/env bash
# usage: CC=... CXX=... check.sh CMAKE BUILD_DIR LIBDIR VERSION
# Installs, moves the prefix, and builds and runs the examples against it outside the tree.
set -euo pipefail
source "$(dirname "$0")/../../scripts/env.sh"
cmake=$1 build=$2 libdir=$3 version=$4

ensure_pkg_config
unset DESTDIR LD_LIBRARY_PATH RAWBUF_BACKEND
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$ROOT"/c_tests/install/consumer/CMakeLists.txt "$ROOT"/examples/{range_copy.c,custom_factory.cc} .

"$cmake" --install "$build" --prefix "$work/installed"
mv installed moved
! grep -rIF "$ROOT/" moved || die "the installed files point into the source tree"

# run_installed PROGRAM
run_installed() {
    [[ $(ldd "$1") == *"librawbuf.so => $work/moved/"* ]] || die "$1 does not load the installed library"
    "$1"
}

say "find_package"
"$cmake" -S . -B build -DCMAKE_PREFIX_PATH="$work/moved" -Dversion="$version" --log-level=WARNING
"$cmake" --build build
run_installed build/range_copy
run_installed build/custom_factory

say "pkg-config"
export PKG_CONFIG_PATH=$work/moved/$libdir/pkgconfig
pkg-config --exact-version="$version" rawbuf || die "pkg-config does not find rawbuf $version"
# shellcheck disable=SC2046
"$CC" range_copy.c $(pkg-config --cflags --libs rawbuf) -Wl,-rpath,"$(pkg-config --variable=libdir rawbuf)"
run_installed ./a.out
