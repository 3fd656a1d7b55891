# Sourced by scripts that need programs. What conda-forge provides goes under
# target/tools, and nowhere else.

tools="$PWD/target/tools"
PATH="$PATH:$tools/bin"

have() { command -v "$1" >/dev/null 2>&1; }

# from_conda_forge PROGRAM PACKAGE: each package gets a prefix, so none conflict.
from_conda_forge() {
    for conda in micromamba mamba conda; do
        if have "$conda" &&
            "$conda" create -q -y -p "$tools/$2" --override-channels -c conda-forge "$2"; then
            mkdir -p "$tools/bin" && ln -sf "$tools/$2/bin/$1" "$tools/bin/$1"
            return
        fi
    done
    return 1
}

from_apt() {
    have apt-get || return 1
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq || true
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$1"
}

from_homebrew() { have brew && brew install "$1"; }
