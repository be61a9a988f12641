"""`--completion SHELL`. The scripts hold only our own words, and leave the names of files to the shell."""

from __future__ import annotations

import shlex

from tcalc.cli.options import OPTIONS, SUBCOMMANDS, Option
from tcalc.ops.registry import FUNCTIONS

_PATHS = ("FILE", "PATH", "SCRIPT", "FOLDER", "VALUE", "WHERE")
_BASH = """\
_tcalc() {{
    local word=$2 previous=$3 choices=
    [[ $previous == = ]] && previous=${{COMP_WORDS[COMP_CWORD - 2]}}
    case $previous in
{cases}
        help) choices='{topics}' ;;
        *)
            if [[ $word == -* ]]; then
                choices='{flags}'
            elif (( COMP_CWORD == 1 )) && ! compgen -f -- "$word" > /dev/null; then
                choices='{commands}'
            fi ;;
    esac
    COMPREPLY=($(compgen -W "$choices" -- "$word"))
}}
complete -o default -F _tcalc tcalc
"""
_ZSH = """\
#compdef tcalc
_tcalc_file() {{
    compset -P '[[:IDENT:]]##='
    _files
}}
_tcalc_word() {{
    if [[ $line[1] == help ]] && (( $#line > 1 )); then
        compadd -- {topics}
    else
        (( $#line > 1 )) || compadd -- {commands}
        _tcalc_file
    fi
}}
_tcalc() {{
    _arguments \\
{cases}
        '*:word:_tcalc_word'
}}
if [[ $funcstack[1] == _tcalc ]]; then _tcalc "$@"; else compdef _tcalc tcalc; fi
"""
_FISH = """\
complete -c tcalc -n __fish_use_subcommand -a '{commands}'
complete -c tcalc -n '__fish_seen_subcommand_from help' -f -a '{topics}'
{cases}
"""


def completion_script(shell: str) -> str:
    template, lines_for = {"bash": (_BASH, _bash), "zsh": (_ZSH, _zsh), "fish": (_FISH, _fish)}[shell]
    return template.format(
        cases="\n".join(line for option in OPTIONS for line in lines_for(option)),
        flags=" ".join(option.flags for option in OPTIONS),
        commands=" ".join(SUBCOMMANDS),
        topics=" ".join(sorted({*SUBCOMMANDS, *filter(str.isidentifier, FUNCTIONS)})),
    )


def _bash(option: Option) -> list[str]:
    choices = " ".join(option.choices)
    return [f"        {option.flags.replace(' ', ' | ')}) choices='{choices}' ;;"] if choices else []


def _zsh(option: Option) -> list[str]:
    about = option.help.replace("[", "\\[").replace("]", "\\]")
    choices = " ".join(option.choices)
    action = f"({choices})" if choices else "_tcalc_file" if option.placeholder.endswith(_PATHS) else ""
    value = f":{option.placeholder}:{action}" if option.placeholder else ""
    return [f"        {shlex.quote(f'*{flag}[{about}]{value}')} \\" for flag in option.flags.split()]


def _fish(option: Option) -> list[str]:
    words = [word for flag in option.flags.split() for word in ("-l" if flag[1] == "-" else "-s", flag.lstrip("-"))]
    if option.placeholder:
        words += ["-r"] if option.placeholder.endswith(_PATHS) else ["-x", "-a", " ".join(option.choices)]
    return [shlex.join(["complete", "-c", "tcalc", *words, "-d", option.help])]
