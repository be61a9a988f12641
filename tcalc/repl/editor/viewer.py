"""The full screen of `:view`, and its keys."""

from __future__ import annotations

from collections.abc import Callable

from prompt_toolkit import Application
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import FormattedTextControl, Layout, Window
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.styles import Style

from tcalc.display.tensors.grid import Grid, Line
from tcalc.errors import TcalcError, printable
from tcalc.repl.editor.prompt import STYLE, styled

_KEYS = "arrows PgUp PgDn Home End g G move   : index   t transpose   q leave"
_KEYS_WITH_AXES = "arrows move  : index  Tab axis  + - step it  r c show it  t transpose  q leave"
_END = 1 << 62


def _actions(grid: Grid) -> dict[str, Callable[[], None]]:
    return {
        "up k": lambda: grid.move(grid.down, -1),
        "down j": lambda: grid.move(grid.down, 1),
        "left h": lambda: grid.move(grid.across, -1),
        "right l": lambda: grid.move(grid.across, 1),
        "pageup b": lambda: grid.move(grid.down, -grid.page[0], scrolls=True),
        "pagedown space": lambda: grid.move(grid.down, grid.page[0], scrolls=True),
        "s-left H": lambda: grid.move(grid.across, -grid.page[1], scrolls=True),
        "s-right L": lambda: grid.move(grid.across, grid.page[1], scrolls=True),
        "g": lambda: grid.move(grid.down, -_END),
        "G": lambda: grid.move(grid.down, _END),
        "home": lambda: grid.move(grid.down if grid.across is None else grid.across, -_END),
        "end": lambda: grid.move(grid.down if grid.across is None else grid.across, _END),
        "tab": lambda: grid.select_next(1),
        "s-tab": lambda: grid.select_next(-1),
        "- [": lambda: grid.move(grid.selected, -1),
        "+ = ]": lambda: grid.move(grid.selected, 1),
        "r": lambda: grid.show_selected(down=True),
        "c": lambda: grid.show_selected(down=False),
        "t": grid.transpose,
    }


class Viewer:
    def __init__(self, grid: Grid, *, colored: bool) -> None:
        self._grid = grid
        self._index: str | None = None
        """What has been typed after a colon."""
        self._problem = ""
        self._application: Application[None] = Application(
            Layout(Window(FormattedTextControl(self._screen), always_hide_cursor=True)),
            Style.from_dict(STYLE),
            key_bindings=self._key_bindings(),
            full_screen=True,
            color_depth=ColorDepth.DEPTH_8_BIT if colored else ColorDepth.DEPTH_1_BIT,
        )
        self._application.ttimeoutlen = 0.05  # or Escape would take half a second

    def run(self) -> None:
        self._application.run()

    def _screen(self) -> StyleAndTextTuples:
        height, width = self._application.output.get_size()
        try:
            *lines, element = self._grid.lines(width, height - 1)
        except TcalcError as error:
            lines, element = [], [("bad", printable(error.message))]
        last: Line = [("faint", _KEYS_WITH_AXES if self._grid.others else _KEYS)]
        if self._index is not None:
            last = [("", f"go to: {self._index}"), ("cursor", " ")]
        elif self._problem:
            last = [("bad", self._problem)]
        lines += [[]] * (height - 2 - len(lines))
        return styled([piece for line in (*lines, element, last) for piece in (*line, ("", "\n"))][:-1])

    def _key_bindings(self) -> KeyBindings:
        bindings, is_typing = KeyBindings(), Condition(lambda: self._index is not None)

        def bind(keys: str, action: Callable[[], object]) -> None:
            def handle(event: KeyPressEvent) -> None:
                self._problem = ""
                action()

            for key in keys.split():
                bindings.add(key, filter=~is_typing)(handle)

        for keys, action in _actions(self._grid).items():
            bind(keys, action)
        bind("q escape c-c c-d", lambda: self._application.is_done or self._application.exit())
        bind(":", lambda: setattr(self, "_index", ""))
        for key in ("<any>", "enter", "backspace", "escape", "c-c"):
            bindings.add(key, filter=is_typing)(lambda event: self._type(event.data))
        return bindings

    def _type(self, key: str) -> None:
        typed, self._index = self._index or "", None
        if key in ("\r", "\n"):
            try:
                self._grid.go_to(typed)
            except TcalcError as error:
                self._problem = error.message
        elif key in ("\x7f", "\b"):
            self._index = typed[:-1]
        elif key.isprintable():
            self._index = typed + key
