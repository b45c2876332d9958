"""The manual: its Python samples run, and what it links to and names exists.

CTest runs the samples in C, C++ and CMake, and the commands that install and link the library.
"""

import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest
from processes import ROOT, published_model, run, run_python

import rawbuf

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("testing/*/README.md")]
MANUAL = "\n".join(page.read_text() for page in PAGES)
BLOCK = re.compile(r"^ *```(\w*)\s*?\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PATH = re.compile(
    r"(?<![\w/.-])(?:\.ci|benches|c_tests|examples|include|kernels|scripts|src|testing|tests)"
    r"/[\w/*-]*(?:\.\w+)*"
)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks_of(page):
    text = page.read_text()
    for found in BLOCK.finditer(text):
        line = text.count("\n", 0, found.start()) + 1
        yield Block(page, line, found[1], textwrap.dedent(found[2]))


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
SAMPLES = [block for block in BLOCKS if block.language == "python"]
OVERRUN, OVERRUN_REPORT, *_ = blocks_of(ROOT / "docs/redzones.md")


def run_sample(sample):
    # Once the package is installed, JAX calls `initialize` by itself.
    start = "import rawbuf; rawbuf.initialize()\n" if "import jax" in sample.text else ""
    settings = {"JAX_ENABLE_X64": "0", "HF_HUB_OFFLINE": "1"}
    if "huggingface_hub" in sample.text:
        settings["HF_HUB_CACHE"] = str(published_model().parents[2])
    return run_python(f"{start}exec({sample.text!r}, {{}})", **settings).stdout


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_a_sample_runs(sample, tmp_path):
    if "def test_" not in sample.text:
        printed = run_sample(sample)
        assert all(it in printed for it in re.findall("# Prints: (.*)", sample.text))
        assert sample != OVERRUN or printed == OVERRUN_REPORT.text
        return
    (tmp_path / "test_sample.py").write_text(sample.text)
    child = run(sys.executable, "-m", "pytest", "-prawbuf.pytest_plugin", tmp_path)
    assert "passed" in child.stdout


def test_the_samples_are_found():
    assert {sample.page.name for sample in SAMPLES} >= {"README.md", "python.md"}
    assert OVERRUN in SAMPLES


def test_no_sample_is_in_a_language_that_no_test_reads():
    known = {"python", "c", "cpp", "cmake", "sh", "text"}
    assert [str(block) for block in BLOCKS if block.language not in known] == []


def test_the_shell_commands_parse_and_name_stages_that_exist():
    commands = "".join(block.text for block in BLOCKS if block.language == "sh")
    run("bash", "-n", "-c", commands)
    stages = re.findall(r"^stage_(\w+)\(", (ROOT / "scripts/test.sh").read_text(), re.MULTILINE)
    named = " ".join(re.findall(r"scripts/test\.sh((?: [a-z]+)+)(?:`|$| +#)", MANUAL, re.M)).split()
    assert set() < set(named) <= set(stages)
    assert [each for each in stages if f"| `{each}` |" not in MANUAL] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"
    assert [path for path in PATH.findall(text) if not any(ROOT.glob(path))] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", PAGES[0].read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_every_option_variable_and_function_is_in_the_manual():
    options = re.findall(r'^ +"(\w+)" => ', (ROOT / "src/client/options.rs").read_text(), re.M)
    source = "".join(it.read_text() for it in ROOT.glob("src/**/*.rs") if "test" not in it.stem)
    variables = re.findall(r'var(?:_os)?\("(RAWBUF_\w+)"', source)
    functions = [name for name in rawbuf.__all__ if name.islower()]
    assert "backend" in options
    assert "RAWBUF_LOG" in variables
    assert [name for name in options + variables + functions if f"`{name}" not in MANUAL] == []
