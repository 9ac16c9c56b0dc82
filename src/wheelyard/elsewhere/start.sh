# Starts the wheelyard that lies beside this file, in an environment that is made once for each set of requirements.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
echo $$ >"$here/pid"
cd "$here"
# shellcheck source=/dev/null
. ./settings
cache=${WHEELYARD_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/wheelyard}
environment=$cache/tool/${key:?}-$(uname -m)

make_environment() {
    for python in python3 python3.14 python3.13 python3.12 python3.11 /opt/python/cp312-cp312/bin/python; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
        python=
    done
    if command -v uv >/dev/null; then
        uv venv --quiet --no-project --python "${python:->=3.11}" "$1" &&
            uv pip install --quiet --no-cache --python "$1" --requirement requirements.txt
    elif [ -n "$python" ]; then
        "$python" -m venv "$1" &&
            "$1/bin/python" -m pip install --quiet --no-cache-dir --disable-pip-version-check -r requirements.txt
    else
        echo "error: there is no Python 3.11 or newer, and no uv to fetch one" >&2
        return 2
    fi
}

if ! "$environment/bin/python" -c '' 2>/dev/null; then
    echo "Installing wheelyard's requirements" >&2
    mkdir -p "$cache/tool"
    fresh=$(mktemp -d "$environment.XXXXXX")
    trap 'rm -rf "$fresh"' EXIT
    trap 'exit 130' INT TERM HUP
    make_environment "$fresh"
    trap - EXIT
    # Only a whole one gets the name.
    ln -sfn "$fresh" "$environment"
fi
exec "$environment/bin/python" -I tool "$@" >out/result.json
