"""The line editor: colours, completion, the toolbar and history."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.output import ColorDepth, create_output
from prompt_toolkit.styles import Style

from tcalc.display.highlight import styled_pieces
from tcalc.errors import printable
from tcalc.repl.editor.completion import choices_for
from tcalc.repl.editor.toolbar import Pieces, signature_at, type_of
from tcalc.repl.lines import CONTINUATION, INDENT, PROMPT, aligned_branch, is_unfinished, next_indentation
from tcalc.repl.pasting import without_prompts
from tcalc.repl.state import Workspace

# As in tcalc.display.console, in this library's words.
STYLE = {
    "tcalc-prompt": "bold ansigreen",
    "tcalc-number": "ansimagenta",
    "tcalc-string": "ansigreen",
    "tcalc-function": "ansiblue",
    "tcalc-keyword": "bold",
    "tcalc-dtype": "ansicyan",
    "tcalc-shape": "ansicyan",
    "tcalc-command": "bold ansicyan",
    "tcalc-comment": "ansibrightblack",
    "tcalc-faint": "ansibrightblack",
    "tcalc-warning": "ansiyellow",
    "tcalc-current": "bold underline",
    "tcalc-name": "bold",
    "tcalc-bad": "bold ansired",
    "tcalc-cursor": "reverse",
    "bottom-toolbar": "noreverse",
    "auto-suggestion": "ansibrightblack",
}
# Every key searches the history for a suggestion.
_REMEMBERED_LINES = 2000
_IDLE = "Tab completes   Ctrl-R searches   :help   Ctrl-D leaves"
_OPEN = "a bracket is open, so Enter continues the line"
_IN_BLOCK = "Enter continues the block, and an empty line runs it   Backspace leaves a level"


class Editor:
    def __init__(self, work: Workspace, *, colored: bool) -> None:
        self._work = work
        self._typed: tuple[str, Pieces] = ("", [])
        self._session: PromptSession[str] = PromptSession(
            styled([("prompt", PROMPT)]),
            prompt_continuation=lambda width, line, wraps: styled([("prompt", " " * width if wraps else CONTINUATION)]),
            multiline=True,
            lexer=_Lexer(work),
            completer=_Completer(work),
            complete_while_typing=False,
            auto_suggest=AutoSuggestFromHistory(),
            history=_History(),
            bottom_toolbar=self._toolbar,
            key_bindings=_key_bindings(),
            enable_suspend=True,
            output=create_output(always_prefer_tty=True),
            style=Style.from_dict(STYLE),
            color_depth=ColorDepth.DEPTH_8_BIT if colored else ColorDepth.DEPTH_1_BIT,
        )
        if not colored:
            # Without its grey, a suggestion would look as if it had been typed.
            self._session.auto_suggest = None

    def read(self) -> str:
        """Raises KeyboardInterrupt for Ctrl-C, and EOFError for Ctrl-D."""
        self._typed = ("", [])
        keyboard = self._session.input
        with keyboard.raw_mode():
            text = self._session.prompt()
            waiting = get_typeahead(keyboard) + keyboard.read_keys()
        # Ctrl-C is a key and no signal until here. One that came just after Enter is meant for this line.
        if any(press.key == Keys.ControlC for press in waiting):
            print("interrupted", file=sys.stderr)
            raise KeyboardInterrupt
        store_typeahead(keyboard, waiting)
        return text

    def _toolbar(self) -> StyleAndTextTuples:
        buffer, session = self._session.default_buffer, self._work.session
        if not buffer.text.strip():
            return styled([("faint", _IDLE)])
        if buffer.text != self._typed[0]:
            self._typed = (buffer.text, type_of(buffer.text, session))
        result, signature = self._typed[1], signature_at(buffer.document.text_before_cursor, session)
        if not result and not signature and is_unfinished(buffer.text):
            return styled([("faint", _OPEN if is_unfinished(buffer.text + "\n") else _IN_BLOCK)])
        return styled(
            [*result, ("", "   " if result and signature else ""), *signature] if result or signature else [("", " ")]
        )


def styled(pieces: Pieces) -> StyleAndTextTuples:
    return [(f"class:tcalc-{style}" if style else "", text) for style, text in pieces]


def _key_bindings() -> KeyBindings:
    bindings = KeyBindings()
    just_indented: list[str] = []

    @Condition
    def in_margin() -> bool:
        document = get_app().current_buffer.document
        return document.cursor_position_row > 0 and not document.current_line_before_cursor.strip()

    @bindings.add("tab", filter=in_margin)
    def indent(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text(INDENT)

    @bindings.add("backspace", filter=in_margin)
    def dedent(event: KeyPressEvent) -> None:
        column = event.current_buffer.document.cursor_position_col
        event.current_buffer.delete_before_cursor((column - 1) % len(INDENT) + 1 if column else 1)

    @bindings.add(" ", filter=in_margin)
    def indent_by_hand(event: KeyPressEvent) -> None:
        """Text that comes with its own indentation replaces ours."""
        buffer = event.current_buffer
        if just_indented == [buffer.text]:
            buffer.delete_before_cursor(buffer.document.cursor_position_col)
        just_indented.clear()
        buffer.insert_text(" ")

    @bindings.add(":", filter=has_focus(DEFAULT_BUFFER))
    def colon(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        before = buffer.document.text_before_cursor
        buffer.delete_before_cursor(len(line := buffer.document.current_line_before_cursor))
        buffer.insert_text(aligned_branch(before.removesuffix(line), line) + ":")

    @bindings.add("enter", filter=has_focus(DEFAULT_BUFFER))
    def enter(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif is_unfinished(without_prompts(buffer.text)):
            buffer.insert_text("\n" + next_indentation(buffer.document.text_before_cursor))
            just_indented[:] = [buffer.text]
        elif not buffer.document.current_line.strip() and "\n" in buffer.text and _indents_next(event):
            buffer.insert_text("\n")
            just_indented[:] = [buffer.text]
        else:
            buffer.validate_and_handle()

    @bindings.add(Keys.BracketedPaste)
    def paste(event: KeyPressEvent) -> None:
        text = re.sub(r"\r\n?", "\n", event.data)
        if (typed := without_prompts(text)) != text:
            text = "\n".join(filter(str.strip, typed.split("\n")))
        event.current_buffer.insert_text(text.expandtabs(4).removesuffix("\n"))

    return bindings


def _indents_next(event: KeyPressEvent) -> bool:
    """Without bracketed paste a script arrives as keys, and an empty line within a block must not end it."""
    waiting = (press.data for press in event.key_processor.input_queue if press.data not in ("\r", "\n"))
    return next(waiting, "") in (" ", "\t")


class _Lexer(Lexer):
    def __init__(self, work: Workspace) -> None:
        self._work = work

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        return lambda number: styled(list(styled_pieces(document.lines[number], self._work.names)))


class _Completer(Completer):
    def __init__(self, work: Workspace) -> None:
        self._work = work

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed, words = choices_for(document.current_line_before_cursor, self._work.names)
        for word, about in words.items():
            yield Completion(word, -len(typed), display_meta=printable(about))


class _History(FileHistory):
    """In the user's state folder. Where that cannot be written, history lasts for this run."""

    def __init__(self) -> None:
        super().__init__(os.path.join(platformdirs.user_state_dir("tcalc", appauthor=False), "history"))

    def load_history_strings(self) -> Iterator[str]:
        with contextlib.suppress(OSError):
            yield from itertools.islice(dict.fromkeys(super().load_history_strings()), _REMEMBERED_LINES)

    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError, UnicodeError):
            os.makedirs(os.path.dirname(self.filename), mode=0o700, exist_ok=True)
            super().store_string(string)
