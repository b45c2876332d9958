#!/usr/bin/env bash
# usage: check.sh PROGRAM
# Shows that the harness's checks fail when they should, and say why. PROGRAM is built from cases.c.
set -euo pipefail

program=$1

# expect STATUS TEXT ARGUMENT...
expect() {
    local output status=0
    output=$("$program" "${@:3}" 2>&1) || status=$?
    if [[ $status != "$1" || $output != *"$2"* ]]; then
        echo "${*:3}: expected status $1 and '$2', found status $status and '$output'"
        exit 1
    fi
}

expect 0 "" any true_checks
expect 1 "cases.c:23: expected 1 > 2" any false_condition
expect 1 "SIZE_MAX == -1, found 18446744073709551615 and -1" any unequal_numbers
expect 1 'is "any", expected "an"' any unequal_strings
expect 1 'is "any", which lacks "needle"' any missing_text
expect 1 "differs in 2 of 4 bytes: byte 2 is 0x63, expected 0x78" any unequal_bytes
expect 1 "differs in 1 of 3 bytes: byte 2 is 0x62, expected 0x61" any broken_fill
expect 77 "skipped: a reason" any skipped
expect 2 "there is no case absent" any absent
expect 1 "1 passed, 1 skipped, 7 failed" any
expect 1 "0 passed, 1 skipped, 4 failed" any 0/2
expect 1 "1 passed, 0 skipped, 3 failed" any 1/2
expect 2 "there is no case 2/2" any 2/2
expect 0 $'broken_fill\nfalse_condition\nkilled' --list
