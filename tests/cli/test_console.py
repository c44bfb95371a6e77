import io

import rich.console
import rich.progress

from missdiff.cli.console import Console


def test_a_full_bar_is_gone_before_the_next_line():
    screen = io.StringIO()
    terminal = rich.console.Console(file=screen, force_terminal=True, _environ={"TERM": "xterm"})
    with rich.progress.Progress(console=terminal, transient=True, auto_refresh=False) as bars:
        console = Console(quiet=False, bars=bars)
        console.progress("writing", 0, 10)
        console.progress("writing", 10, 10)
        console.say("Done.")
    before, after = screen.getvalue().split("Done.")
    assert "Writing" in before
    assert "Writing" not in after
