"""Prints the requirements of whycheck and its tests, without torch and captum.

On Linux, torch comes with gigabytes of CUDA. `--floors` pins each to its oldest allowed release.
"""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
del extras["lint"], extras["docs"]
for requirement in sorted(set(project["dependencies"]).union(*extras.values())):
    if not requirement.startswith(("torch", "captum")):
        print(requirement.replace(">=", "==") if "--floors" in sys.argv else requirement)
