"""Follows a page of the manual as a reader would. As a script, it uses the installed command."""

import contextlib
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(r'^```(python|sh|toml)(?: title="(.*?)")?\n(.*?)^```', re.S | re.M)
STEP = re.compile(BLOCK.pattern + r"(?:\n\n```text\n(.*?)^```)?", BLOCK.flags)
"""A block, and the output that is shown after it."""


def follow(text, run_command):
    """Saves the files, and runs the Python and the whycheck commands. Gives the number run."""
    names, count = {"__name__": "example"}, 0
    for language, file, code, shown in STEP.findall(text):
        if file:
            Path(file).write_text(code)
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, names)
            assert_shows(shown, printed.getvalue())
            count += 1
        elif not code.startswith("pip install"):
            for line in code.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "whycheck"
                printed = run_command(arguments)
                count += 1
            assert_shows(shown, printed)
    return count


def assert_shows(shown, printed):
    """The page's output is the real one, with `...` for what it leaves out."""
    pieces = [re.escape(" ".join(each.split())) for each in shown.split("...")]
    assert re.search(".*".join(pieces), " ".join(printed.split())), printed


if __name__ == "__main__":
    command = Path(sys.executable).with_name("whycheck")
    page = Path(sys.argv[1]).read_text("utf-8")
    count = follow(page, lambda flags: subprocess.check_output([command, *flags], text=True))
    sys.exit(not count)
