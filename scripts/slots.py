"""Prints the Rust source that cbindgen reads, given the table's folder. scripts/header.sh runs it.

The library's table is a list of addresses, in mod.rs. Here each becomes a field, with the name, the
comment and the signature of the function at that address. Any form that is not known stops it.
"""

import re
import sys
from pathlib import Path

COMMENT = r"(?P<comment>(?: *///.*\n)*)"
STRUCT = rf"(?P<head>{COMMENT}#\[repr\(C\)\]\nstruct rawbuf_api \{{[^}}]*)    slots: .*\n\}}"
LIST = r"const SLOTS: .* = addresses! \{\n(?P<entries>(?:.*\n)*?)\};"
ENTRY = re.compile(
    r"^(?P<heading>    // ---- .* ----\n(?:    //(?: .*)?\n)*)?"
    rf"{COMMENT}    (?P<module>\w+)::(?P<body>\w+)(?:::<(?P<arguments>.+)>)?"
    r"(?: as (?P<name>\w+)(?:\((?P<old>\w+) as (?P<new>\w+)\))?)?,$",
    re.M,
)


def find(file: Path, pattern: str, what: str) -> re.Match[str]:
    found = list(re.finditer(f"^{pattern}", file.read_text(), re.M))
    if len(found) != 1:
        sys.exit(f"error: scripts/slots.py expects {what} once in {file}, not {len(found)} times")
    return found[0]


def function(file: Path, name: str) -> re.Match[str]:
    start = rf'{COMMENT}(?:#\[unsafe\(no_mangle\)\]\n|pub )(?:unsafe )?extern "C" fn {name}'
    rest = r"(?:<(?P<generics>.+)>)?(?P<signature>\([^{]*) \{"
    return find(file, start + rest, f'`extern "C" fn {name}`')


def field(folder: Path, entry: re.Match[str]) -> str:
    body = function(folder / f"{entry['module']}.rs", entry["body"])
    name, signature = entry["name"] or entry["body"], body["signature"]
    generics = re.findall(r"(?:^|, )(?:const )?(\w+)", body["generics"] or "")
    arguments = entry["arguments"].split(", ") if entry["arguments"] else []
    if len(generics) != len(arguments):
        sys.exit(f"error: the slot `{name}` must spell out each generic argument of its body")
    if bool(entry["comment"]) != bool(entry["name"]):
        sys.exit(f"error: the slot `{name}` needs both a comment and `as` in the list, or neither")
    if entry["old"] and not re.search(rf"\b{entry['old']}:", signature):
        sys.exit(f"error: the body of the slot `{name}` has no parameter `{entry['old']}`")

    replaced = dict(zip([*generics, entry["old"]], [*arguments, entry["new"]], strict=True))
    signature = re.sub(r"\w+", lambda word: replaced.get(word[0], word[0]), signature)
    heading = entry["heading"].replace("    //", "///") + "///\n" if entry["heading"] else ""
    return f'{heading}{entry["comment"] or body["comment"]}{name}: extern "C" fn{signature},'


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    table = folder / "mod.rs"
    entries = find(table, LIST, "the list of slots")["entries"]
    if unread := ENTRY.sub("", entries).strip():
        sys.exit(f"error: scripts/slots.py cannot read this in the list of slots:\n{unread}")
    getter = function(table, "rawbuf_get_api")

    print(f'#[path = "{folder}/header/mod.rs"]\nmod header;')
    print(find(table, STRUCT, "the table's struct")["head"].replace("\nstruct", "\npub struct"))
    print(*(field(folder, entry) for entry in ENTRY.finditer(entries)), "}", sep="\n")
    print(f'extern "C" {{\n{getter["comment"]}pub fn rawbuf_get_api{getter["signature"]};\n}}')


if __name__ == "__main__":
    main()
