"""From text to a syntax tree, by Lark's lexer, indenter and LALR parser."""

from tcalc.syntax.lexer import COMMAND, KEYWORDS, tokens
from tcalc.syntax.parser import MAX_LENGTH, parse, read_script
from tcalc.syntax.tree import MAX_NESTING, Parameter, Syntax, Token

__all__ = [
    "COMMAND",
    "KEYWORDS",
    "MAX_LENGTH",
    "MAX_NESTING",
    "Parameter",
    "Syntax",
    "Token",
    "parse",
    "read_script",
    "tokens",
]
