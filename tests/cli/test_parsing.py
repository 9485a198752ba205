"""How a command line is read: values, mistakes and completion."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from dltoolkit.cli.commands import app, command


def test_values_are_converted_without_loading_pydantic_or_rich():
    code = """if True:
        import sys
        from dltoolkit.cli.commands import app, command
        app(["--help"], standalone_mode=False)
        typed = "a b --fail-over 5% --format json -o x --threads 2 --strict".split()
        given = command("diff").make_context("diff", typed).params
        assert (given["fail_over"], given["threads"], given["file"].name) == (5, 2, "x")
        assert not {"pydantic", "rich"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)


def test_what_follows_the_script_is_the_scripts():
    typed = ["-o", "out", "--steps", "3", "train.py", "--steps", "9", "-o", ""]
    given = command("record").make_context("record", list(typed)).params
    assert (given["steps"], given["command"]) == (3, typed[4:])


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("analyse x", "Did you mean 'analyze'?"),
        ("analyze", "Missing argument 'PATH'"),
        ("analyze x --format xml", "not one of 'text', 'json', 'markdown'"),
        ("analyze x --threads 0", "--threads"),
        ("analyze x --threads many", "--threads"),
        ("diff a b --fail-over lots", "not a percentage"),
        ("export x", "Missing option '--output'"),
        ("record -o x", "Missing argument"),
    ],
)
def test_a_mistake_is_named(typed, said):
    result = CliRunner().invoke(app, typed)
    assert result.exit_code == 2
    assert said in result.stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("an", "analyze"), ("analyze x --red", "--redact"), ("analyze x --format m", "markdown")],
)
def test_the_shell_completes_commands_options_and_choices(typed, offered):
    words = {"COMP_WORDS": f"dltoolkit {typed}", "COMP_CWORD": str(len(typed.split()))}
    env = words | {"_DLTOOLKIT_COMPLETE": "complete_bash"}
    assert CliRunner().invoke(app, env=env, prog_name="dltoolkit").stdout.split() == [offered]
