"""`cache`."""

from typing import Annotated

from typer import Context, Option, Typer

from trtbake.progress import print_table

app = Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def cache(context: Context) -> None:
    """List and prune the cache."""
    if context.invoked_subcommand is None:
        list_entries()


@app.command("list")
def list_entries() -> None:
    """Show what the cache holds."""
    from trtbake.cache import pruning
    from trtbake.files import cache_root, size_text
    from trtbake.progress import say

    items = list(pruning.items())
    rows = [(i.kind, i.short_key, i.description, size_text(i.size), f"{i.idle_days:.0f} days ago") for i in items]
    print_table([("KIND", "KEY", "MODEL", "SIZE", "USED"), *rows])
    say(f"{size_text(sum(item.size for item in items))} in {cache_root()}. Downloads are in the Hub's own cache.")


@app.command()
def prune(
    older_than: Annotated[int, Option(min=0, metavar="DAYS", help="Keep what was used within this time.")] = 30,
    everything: Annotated[bool, Option("--all", help="Keep nothing, not even compiled engines.")] = False,
) -> None:
    """Delete entries that have not been used for a while. What a running command uses is kept."""
    from trtbake.cache import pruning
    from trtbake.files import size_text
    from trtbake.progress import say

    freed, days = 0, 0 if everything else older_than
    for item in list(pruning.items()):
        if (item.kind in pruning.LEFTOVERS or item.idle_days >= days) and pruning.remove(item):
            print(item.kind, item.short_key, item.description)
            freed += item.size
    pruning.remove_notes(days)
    say(f"Freed {size_text(freed)}.")
