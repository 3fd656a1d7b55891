# Sourced by scripts that need programs. What is not installed for the whole
# system goes under target/tools, and nowhere else.

tools="$PWD/target/tools"
PATH="$PATH:$tools/bin"

have() { command -v "$1" >/dev/null 2>&1; }

# link PROGRAM DIRECTORY
link() { [ -x "$2/$1" ] && mkdir -p "$tools/bin" && ln -sf "$2/$1" "$tools/bin/$1"; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# from_conda_forge PROGRAM: each gets a prefix of its own, so none conflict.
from_conda_forge() {
    for conda in micromamba mamba conda; do
        have "$conda" &&
            "$conda" create -q -y -p "$tools/$1" --override-channels -c conda-forge "$1" &&
            link "$1" "$tools/$1/bin" && return
    done
    return 1
}

from_apt() {
    have apt-get || return 1
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$1"
}

# unpack_from_apt PROGRAM PACKAGE: for a package whose installation would start a server.
unpack_from_apt() {
    have apt-get && mkdir -p "$tools/$1" || return 1
    as_root apt-get update -qq || true
    (cd "$tools/$1" && apt-get download -qq "$2" && dpkg-deb -x "$2"_*.deb . && rm "$2"_*.deb) &&
        link "$1" "$tools/$1/usr/bin"
}

from_homebrew() { have brew && brew install "$1"; }
