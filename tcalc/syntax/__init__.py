"""From text to a syntax tree: the lexer, Python's layout rules, and an LALR parser."""

from tcalc.syntax.lexer import COMMAND, Token, tokens
from tcalc.syntax.parser import MAX_LENGTH, parse, read_script
from tcalc.syntax.tree import MAX_NESTING, Parameter, Syntax

__all__ = ["COMMAND", "MAX_LENGTH", "MAX_NESTING", "Parameter", "Syntax", "Token", "parse", "read_script", "tokens"]
