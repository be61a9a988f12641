# Sourced by the other scripts: sets $root, and defines `prepare EXTRAS`, which sets $venv and installs on first use.
# It writes to stderr only, since stdout belongs to the command.

root=$(cd "$(dirname "$script")/.." && pwd -P)
venv=$root/.venv

prepare() {
    local stamp=$venv/installed-${1:-base} wanted python
    wanted="$root $(cksum <"$root/pyproject.toml")"
    [ -f "$stamp" ] && [ "$(<"$stamp")" = "$wanted" ] && return
    if [ ! -x "$venv/bin/pip" ]; then
        for python in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11 python ""; do
            "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null </dev/null && break
        done
        [ -n "$python" ] || { echo "error: tcalc needs Python 3.11 or newer" >&2; exit 2; }
        "$python" -m venv "$venv" >&2 </dev/null || exit 2
    fi
    echo "installing tcalc in $venv" >&2
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root${1:+[$1]}" >&2 </dev/null || exit 2
    echo "$wanted" >"$stamp"
}
