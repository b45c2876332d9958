#!/usr/bin/env bash
# usage: linkage.sh LIBRARY
# Checks what the library shows to the dynamic linker, and what it asks of it.
set -euo pipefail
export LC_ALL=C

status=0

# expect WHAT FOUND EXPECTED
expect() {
    if [[ $2 != "$3" ]]; then
        echo "$1: found '$2', expected '$3'"
        status=1
    fi
}

dynamic=$(readelf --dynamic --wide "$1")
exports=$(nm --dynamic --defined-only "$1" | awk '{ print $3 }' | sort | xargs)

# entries TAG: prints the names in the dynamic section's entries with that tag.
entries() { sed -n "s/.*($1).*\[\(.*\)\]/\1/p" <<<"$dynamic"; }

c_runtime='^(lib(c|m|dl|rt|pthread|gcc_s)|ld-linux[-a-z0-9_]*)\.so\.[0-9]+$'

expect "exported symbols" "$exports" "GetPjrtApi rawbuf_get_api"
expect "soname" "$(entries SONAME)" librawbuf.so
expect "flag" "$(grep FLAGS_1 <<<"$dynamic" | grep -ow NODELETE)" NODELETE
expect "libraries beyond the C runtime" "$(entries NEEDED | grep -Ev "$c_runtime" | xargs)" ""
exit $status
