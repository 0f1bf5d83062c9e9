"""What `kernyard run` shows of a call beyond its table: RAM, flash, counters and the profile."""

from __future__ import annotations

from collections.abc import Mapping

from rich.table import Table
from rich.text import Text

from kernyard.cli import output
from kernyard.runtime.backend import Cost

_BAR_WIDTH = 40
_PROFILE_ROWS = 20
_REAL_RAM_BYTES = 2 << 20  # beside more, as an emulator has by default, a kernel's share would not show
# Each part has its own character too, so that the bar reads without colour.
_PARTS = {
    "code": ("█", "blue"),
    "constants": ("▓", "cyan"),
    "variables": ("▒", "green"),
    "buffers": ("▞", "red"),
    "arguments": ("░", "yellow"),
    "heap": ("▚", "red"),
    "stack": ("▄", "magenta"),
}
_ASCII = "#=+%-*_"


def show(target: str, cost: Cost, with_profile: bool) -> None:
    console = output.console()
    if cost.memory:
        in_flash = {
            name.removeprefix("flash_"): size
            for name, size in cost.memory.items()
            if name.startswith("flash_")
        }
        for title, memory in (("RAM", cost.memory), ("Flash", in_flash)):
            if any(map(memory.get, _PARTS)):
                console.print(
                    Text(f"\n{title} on {target}", "bold"), _bar(memory, console.options.ascii_only), sep="\n"
                )
        if elsewhere := cost.memory.get("elsewhere"):
            console.print(f"\nThe firmware has {output.show_bytes(elsewhere)} more in other memories.")
    if cost.counters:
        table = Table.grid(padding=(0, 2))
        table.add_column()
        table.add_column(justify="right")
        for name, count in cost.counters.items():
            table.add_row(name.replace("_", " "), f"{count:,}")
        console.print(Text(f"\nCounters on {target}", "bold"), table, sep="\n")
    if with_profile and cost.profile:
        console.print(
            Text(f"\nProfile on {target}", "bold"),
            _profile_table(cost.profile, cost.instructions is None),
            sep="\n",
        )


def code_bytes(cost: Cost) -> int | None:
    return cost.memory["code"] + cost.memory.get("flash_code", 0) if cost.memory else None


def _bar(memory: Mapping[str, int], is_ascii: bool) -> Text:
    """The whole bar stands for the capacity of a real chip, else for what is used."""
    capacity = memory.get("capacity", 0)
    is_to_scale = 0 < capacity <= _REAL_RAM_BYTES
    marks = {
        name: (plain if is_ascii else block, colour)
        for (name, (block, colour)), plain in zip(_PARTS.items(), _ASCII, strict=True)
        if memory.get(name)
    }
    used = sum(memory[name] for name in marks)
    bar, drawn, so_far = Text("["), 0, 0
    for name, (character, colour) in marks.items():
        so_far += memory[name]
        end = round(_BAR_WIDTH * so_far / (capacity if is_to_scale else used))
        bar.append(character * (end - drawn), colour)
        drawn = end
    bar.append(" " * (_BAR_WIDTH - drawn) + f"] {output.show_bytes(used)}")
    if is_to_scale:
        bar.append(f" of {output.show_bytes(capacity)}, {used / capacity:.0%}")
    legend = [
        Text.assemble(mark, f" {name} {output.show_bytes(memory[name])}") for name, mark in marks.items()
    ]
    return Text("\n").join([bar, Text("  ").join(legend)])


def _profile_table(profile: Mapping[str, float], is_time: bool) -> Table:
    table = output.table("function", ">time" if is_time else ">instructions", ">share")
    rows, total = list(profile.items()), sum(profile.values()) or 1
    if len(rows) > _PROFILE_ROWS + 1:
        rest = rows[_PROFILE_ROWS:]
        rows[_PROFILE_ROWS:] = [(f"{len(rest)} others", sum(count for _, count in rest))]
    for name, count in rows:
        amount = output.show_seconds(count) if is_time else output.show_count(int(count))
        table.add_row(output.printable(name), amount, f"{count / total:.1%}")
    return table
