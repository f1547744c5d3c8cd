#!/bin/sh
# Installs shmfault in each way that users do, and tries it outside the checkout as an ordinary user.
# It works in a temporary folder, on a copy of the checkout that includes uncommitted changes.
set -eu
umask 022
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
chmod 755 "$work"

# An empty cargo home shows that the build script needs no crate from earlier builds. It also keeps
# `cargo package` from verifying against old copies of the sibling crates.
settings=${CARGO_HOME:-$HOME/.cargo}/config.toml
export CARGO_HOME="$work/cargo" CARGO_TARGET_DIR="$work/target" CARGO_TERM_QUIET=true
mkdir "$CARGO_HOME" "$work/source"
[ ! -f "$settings" ] || cp "$settings" "$CARGO_HOME"

begin() { echo "== $(date +%T) $1"; }

# Runs the demo and a scenario of one's own with the shmfault in the folder $1.
try() {
    home=$(mktemp -d "$work/home.XXXXXX")
    cat >"$home/own.toml" <<'END'
fault = [{ kind = "error", call = "shmget", errno = "ENOSPC" }]
step = [{ run = "ipcmk -M 4096", expect = { exit = 1, stderr = "No space left" } }]
END
    set -- env -i -C "$home" PATH="$1:/usr/bin:/bin" sh -ec '
        shmfault demo
        shmfault demo --isolation none
        shmfault test own.toml
        shmfault test --isolation none own.toml'
    if [ "$(id -u)" = 0 ]; then
        chown 65534 "$home"
        set -- setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
    fi
    "$@" >"$work/log" 2>&1 || { cat "$work/log"; exit 1; }
}

cd "$root"
git ls-files -z --cached --others --exclude-standard |
    tar --null --ignore-failed-read -T - -c | tar -x --no-same-permissions -C "$work/source"
cd "$work/source"
git init -q
git add .
git -c user.name=check -c user.email= -c commit.gpgsign=false commit -q -m 'The files to check'

# Only one build is a release build, and the others share their dependencies.
begin 'cargo install --git'
(cd "$work" && cargo install --debug --locked --root by-git --git "file://$work/source" shmfault)
try "$work/by-git/bin"

begin 'cargo package --workspace'
cargo package --workspace --locked

begin 'a separate crate, with the packaged crates as a dev-dependency'
mkdir -p "$work/crates" "$work/user/tests"
for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
    tar -xzf "$crate" -C "$work/crates"
done
cp tests/api.rs "$work/user/tests"
cat >"$work/user/Cargo.toml" <<END
[workspace]

[package]
name = "user"
edition = "2024"

[dev-dependencies]
shmfault = { path = "$(echo "$work"/crates/shmfault-[0-9]*)", default-features = false }

[patch.crates-io]
shmfault-engine = { path = "$(echo "$work"/crates/shmfault-engine-*)" }
shmfault-shim = { path = "$(echo "$work"/crates/shmfault-shim-*)" }

[profile.dev]
debug = "line-tables-only"
END
(cd "$work/user" && cargo test -- --test-threads 4)
if grep -E '^name = "(clap|askama|indicatif)"' "$work/user/Cargo.lock"; then
    echo 'the library needs these crates of the command'
    exit 1
fi

begin 'cargo install --path'
cargo install --locked --root "$work/by-path" --path .
try "$work/by-path/bin"
if grep 'no Cargo.lock fits' "$CARGO_TARGET_DIR"/*/build/shmfault-*/output; then
    exit 1
fi

begin 'the Debian package'
package=$(packaging/deb.sh "$work/by-path/bin/shmfault" "$work")
dpkg-deb --extract "$package" "$work/by-deb"
dpkg-deb --field "$package" Depends | grep -q libc6
zgrep -q 'SHMFAULT RUN' "$work/by-deb/usr/share/man/man1/shmfault.1.gz"
bash -n "$work/by-deb/usr/share/bash-completion/completions/shmfault"
grep -q 'Apache License' "$work/by-deb/usr/share/doc/shmfault/copyright"
# Nothing that was installed may need the sources or the build.
cd /
rm -rf "$work/source" "$CARGO_TARGET_DIR" "$CARGO_HOME"
try "$work/by-deb/usr/bin"

begin 'all packages work'
