"""Usage: check_wheel.py WHEEL. Fails unless auditwheel agrees with the wheel's platform tag."""

import json
import re
import subprocess
import sys

wheel = sys.argv[1]
report = json.loads(
    subprocess.check_output([sys.executable, "-m", "auditwheel", "show", "--json", wheel])
)
tag = re.search(r"-py3-none-manylinux_2_(\d+)_(\w+)\.whl$", wheel)
policy = re.fullmatch(r"manylinux_2_(\d+)_(\w+)", report["overall_tag"])
assert tag, f"{wheel} is not a py3-none-manylinux wheel"
assert policy, f"auditwheel refuses the wheel: {report}"
assert not report["external_libs"], report
assert tag[2] == policy[2], report

# auditwheel has policies for only some versions of glibc, and rounds up to the next of them.
needed = max(map(int, re.findall(r"GLIBC_2\.(\d+)", str(report["versioned_symbols"]))))
assert needed <= int(tag[1]) <= int(policy[1]), report
print(f"auditwheel accepts {report['wheel']}")
