"""The console that commands print their tables to."""

from rich.console import Console

# In a pipe nothing is wrapped, so that grep sees whole lines.
PIPE_WIDTH = 10_000


def table_console(*, markup: bool = True) -> Console:
    console = Console(highlight=False, markup=markup, emoji=markup)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    return console
