"""Fails on an import cycle, or on an import that runs up the layers of docs/architecture.md.

It reads the files of the Rust crate and of the Python package. A name that a Rust module only
passes on counts as an import of the file that defines it. Unit tests may import anything.
The crates in testing/ have no layers, and are checked for cycles alone.
"""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

Name = tuple[str, ...]
Graph = dict[Path, set[Path]]

COMMENT_OR_STRING = re.compile(r"""//.*|'"'|"(?:\\[\s\S]|[^"\\])*\"""")
UNIT_TESTS = re.compile(r"^#\[cfg\((?:all\()?test\b.*\n(?:#.*\n)*mod \w+ \{[\s\S]*?^\}", re.M)
USE = re.compile(r"(\bpub(?:\([\w ]+\))? )?\buse ([^;<]+);")
ITEM = re.compile(r"^(?:pub\S* )?(?:\w+ )*(?:struct|enum|trait|type|fn|const|static) (\w+)", re.M)
DECLARED = re.compile(r"^ {8}(\w+)(?:,| =| \{| in )", re.M)
PATH = re.compile(r"(?<![:\w])[a-z_]\w*(?:::\w+)+")


def spelled_out(use: str) -> Iterator[tuple[str, Name]]:
    """Each name that a `use` binds, and its path: `a::{b, c as d}` gives b and d."""
    inner = re.search(r"([\w:]*)\{([^{}]*)\}", use)
    if inner:
        items = ",".join(inner[1] + item.strip() for item in inner[2].split(",") if item.strip())
        yield from spelled_out(use[: inner.start()] + items + use[inner.end() :])
        return
    for item in use.split(","):
        path, _, alias = item.strip().partition(" as ")
        name = tuple(path.removesuffix("::self").split("::"))
        yield alias or name[-1], name


class Module:
    """One Rust file: the names that it binds, and the paths that its own code needs."""

    def __init__(self, file: Path) -> None:
        self.file = file
        text = UNIT_TESTS.sub("", COMMENT_OR_STRING.sub("", file.read_text()))
        code = USE.sub("", text)
        self.defines = set(ITEM.findall(code) + DECLARED.findall(code) * ("declare! {" in code))
        self.bound: dict[str, Name] = {}
        self.globs: list[Name] = []
        self.needs = {tuple(path.split("::")) for path in PATH.findall(code)}
        for is_public, use in USE.findall(text):
            for name, path in spelled_out(use):
                if name == "*":
                    self.globs.append(path[:-1])
                    words = set(re.findall(r"\w+", code)) - self.defines - {"crate", "super"}
                    paths = {(*path[:-1], word) for word in words}
                else:
                    self.bound[name] = path
                    paths = {path}
                if not is_public:
                    self.needs |= paths


class Crate:
    def __init__(self, source: Path) -> None:
        self.modules: dict[Name, Module] = {}
        for file in sorted(source.rglob("*.rs")):
            parts = file.relative_to(source).with_suffix("").parts
            if "tests" not in parts:
                self.modules[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = Module(file)

    def home(self, at: Name, path: Name) -> Name | None:
        """The module that defines what `path` means in the module `at`, if it is one of ours."""
        if not path:
            return at
        first, rest, module = path[0], path[1:], self.modules[at]
        if first in ("crate", "super"):
            return self.home(at[:-1] if first == "super" else (), rest)
        if (*at, first) in self.modules and (rest or first not in module.bound):
            return self.home((*at, first), rest)
        if first in module.bound and module.bound[first][0] != first:
            return self.home(at, module.bound[first] + rest)
        if first in module.defines:
            return at
        for child in ((*at, *glob) for glob in module.globs):
            if child in self.modules and first in self.modules[child].defines:
                return child
        # A macro may have defined it, but a file that only gathers others has no such macros.
        return None if module.file.stem in ("mod", "lib") else at

    def imports(self) -> Graph:
        graph: Graph = {}
        for name, module in self.modules.items():
            homes = {self.home(name, path) for path in module.needs} - {name}
            graph[module.file] = {self.modules[home].file for home in homes if home is not None}
        return graph


def python_imports(package: Path) -> Graph:
    """Imports inside functions count too."""
    files = {python_name(file, package): file for file in sorted(package.rglob("*.py"))}

    def home(name: Name) -> Path:
        return files.get(name) or home(name[:-1])

    return {
        file: {home(name) for name in imported_names(file, package) if name[0] == package.name}
        for file in files.values()
    }


def python_name(file: Path, package: Path) -> Name:
    parts = file.relative_to(package.parent).with_suffix("").parts
    return parts[:-1] if file.stem == "__init__" else parts


def imported_names(file: Path, package: Path) -> Iterator[Name]:
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = file.relative_to(package.parent).parts[: -node.level]
            module = node.module.split(".") if node.module else []
            yield from ((*start, *module, alias.name) for alias in node.names)


def layer_rows(page: Path, heading: str) -> dict[str, int]:
    """The row of each module in the first diagram under the heading, from the top."""
    section = page.read_text().split(f"## {heading}\n")[1]
    diagram = section.split("```text\n")[1].split("```")[0]
    rows = [re.match(r"  ([a-z_/]+(?:, [a-z_/]+)*)", line) for line in diagram.splitlines()]
    return {name: at for at, row in enumerate(rows) if row for name in row[1].split(", ")}


def upward_imports(graph: Graph, source: Path, rows: dict[str, int]) -> Iterator[str]:
    def layer(file: Path) -> str:
        path = file.relative_to(source).with_suffix("").as_posix()
        return max((name for name in rows if f"{path}/".startswith(f"{name}/")), default="")

    for file, imported in graph.items():
        own = layer(file)
        if not own and file.name != "lib.rs":
            yield f"{file} is in no layer of the diagram"
        for other in sorted(imported) if own else ():
            if layer(other) != own and rows.get(layer(other), -1) <= rows[own]:
                yield f"{file} imports {other}, which is not in a row below {own}"


def cycles(graph: Graph) -> Iterator[str]:
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            files = error.args[1][::-1]
            yield "an import cycle: " + " -> ".join(map(str, files))
            graph = {**graph, files[0]: graph[files[0]] - {files[1]}}
        else:
            return


def main() -> None:
    page, source, package = ROOT / "docs/architecture.md", ROOT / "src", ROOT / "python/rawbuf"
    rust, python = Crate(source).imports(), python_imports(package)
    faults = [
        *upward_imports(rust, source, layer_rows(page, "Layers")),
        *upward_imports(python, package, layer_rows(page, "The Python package")),
        *cycles(rust),
        *cycles(python),
    ]
    for helper in sorted(ROOT.glob("testing/*/src")):
        faults += cycles(Crate(helper).imports())
    sys.exit("\n".join(faults).replace(f"{ROOT}/", "") or None)


if __name__ == "__main__":
    main()
