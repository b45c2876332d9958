#!/usr/bin/env bash
# Fails if a page names a table function or a test that does not exist.
# usage: mapping.sh PAGE HEADER PROGRAM...
#
# The page writes a function as `name()`, and its tests in the last column of its tables.
set -euo pipefail
page=$1 header=$2
missing=0

# check KIND NAMED KNOWN: both lists have one name to a line.
check() {
    local name
    for name in $2; do
        grep -qxF -- "$name" <<<"$3" || {
            echo "$page names the $1 $name, which does not exist" >&2
            missing=1
        }
    done
}

# Each grep fails the script if it finds no name at all.
named_functions=$(grep -oE '`[a-z0-9_]+\(\)`' "$page" | tr -d '`()')
named_tests=$(awk -F'|' '/^\|/ { print $(NF - 1) }' "$page" | grep -oE '`[^`]+`' | tr -d '`')
functions=$(grep -oE '^  .*\(\*[a-z0-9_]+\)\(' "$header" | sed -E 's/.*\(\*(.*)\)\($/\1/')
tests=$(for program in "${@:3}"; do "$program" --list; done)

check function "$named_functions" "$functions"
check test "$named_tests" "$tests"
exit $missing
